package roster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A group's folder holds one for each node, and that one for each of the node's queues.
const (
	nodePrefix  = "node-"
	queuePrefix = "queue-"
	// A name that is too long for a folder is cut, told apart by a hash, and stored whole in a cell.
	maxEscapedNode = 120
	hashMark       = "+"
	nodeCellName   = "node.name"
	// What is dropped first takes this name, so that a crash cannot leave a part of it in use.
	droppedName = "group.dropped"
)

// Nodes is the folder of a group of queues. The caller serializes the calls.
type Nodes struct {
	folder.Folder
	io.Closer // the lock
}

// OpenNodes locks a group's folder, which it creates if need be, and finishes a drop that a crash
// cut short.
func OpenNodes(dir string) (*Nodes, error) {
	d, err := folder.At(dir)
	if err != nil {
		return nil, err
	}
	if isStore, err := d.Exists(); err != nil && !errors.Is(err, folder.ErrGroup) {
		return nil, err
	} else if isStore {
		return nil, fmt.Errorf("%w: it holds a single store, not a group", engine.ErrFormat)
	}
	if err := folder.MakeDir(d.FS, d.Dir); err != nil {
		return nil, err
	}
	lock, err := d.FS.Lock(d.Path(folder.GroupLockName))
	if err != nil {
		return nil, err
	}
	n := &Nodes{d, lock}
	if err := n.purge(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func nodeFolder(node string) (name string, isCut bool) {
	if name = folder.Escape(node); len(name) <= maxEscapedNode {
		return nodePrefix + name, false
	}
	hash := sha256.Sum256([]byte(node))
	return fmt.Sprintf("%s%s%s%x", nodePrefix, name[:maxEscapedNode-32], hashMark, hash[:16]), true
}

func (n *Nodes) nodePath(node string) string {
	name, _ := nodeFolder(node)
	return n.Path(name)
}

// QueuePath returns the folder of one of a node's queues.
func (n *Nodes) QueuePath(node string, number int) string {
	return filepath.Join(n.nodePath(node), queuePrefix+strconv.Itoa(number))
}

// List returns the nodes that have a folder.
func (n *Nodes) List() (nodes []string, err error) {
	names, err := n.FS.List(n.Dir)
	for _, name := range names {
		node, _ := folder.Unescape(strings.TrimPrefix(name, nodePrefix))
		if strings.HasPrefix(name, nodePrefix) && strings.Contains(name, hashMark) {
			cell, err := folder.OpenCell(n.FS, filepath.Join(n.Path(name), nodeCellName), false)
			if isLost(err) {
				continue // Make restores it.
			}
			if err != nil {
				return nil, err
			}
			if node, err = string(cell.Value()), cell.Close(); err != nil {
				return nil, err
			}
		}
		if own, _ := nodeFolder(node); own == name {
			nodes = append(nodes, node)
		}
	}
	return nodes, err
}

// Make makes a node's folder if need be, and returns how many queues it has.
func (n *Nodes) Make(node string) (queues int, err error) {
	if len(node) > format.MaxValue {
		return 0, fmt.Errorf("the name is %w: the limit is %d bytes", engine.ErrTooLarge, format.MaxValue)
	}
	dir := n.nodePath(node)
	if err := folder.MakeDir(n.FS, dir); err != nil {
		return 0, err
	}
	if _, isCut := nodeFolder(node); isCut {
		if err := n.saveName(node); err != nil {
			return 0, err
		}
	}
	names, err := n.FS.List(dir)
	for _, name := range names {
		number, err := strconv.ParseUint(strings.TrimPrefix(name, queuePrefix), 10, 16)
		if err == nil && name == queuePrefix+strconv.Itoa(int(number)) {
			queues = max(queues, int(number)+1)
		}
	}
	return queues, err
}

// saveName leaves the folder's sync to the opening of the node's first queue.
func (n *Nodes) saveName(node string) error {
	path := filepath.Join(n.nodePath(node), nodeCellName)
	cell, err := folder.OpenCell(n.FS, path, false)
	if err == nil {
		return cell.Close()
	}
	if !isLost(err) {
		return err
	}
	return folder.CreateCell(n.FS, path, format.Identity{Version: format.Version, Kind: format.Queue}, []byte(node))
}

// Drop durably removes a node whose queues are closed, with all its files.
func (n *Nodes) Drop(node string) error { return n.drop(n.nodePath(node)) }

// DropQueue durably removes one closed queue.
func (n *Nodes) DropQueue(node string, number int) error { return n.drop(n.QueuePath(node, number)) }

func (n *Nodes) drop(dir string) error {
	if err := n.purge(); err != nil {
		return err
	}
	if err := n.FS.Rename(dir, n.Path(droppedName)); err != nil {
		return err
	}
	if err := n.FS.SyncDir(filepath.Dir(dir)); disk.LacksDescriptor(err) {
		return err // No sync was tried.
	} else if err != nil {
		return fmt.Errorf("%w: %s", engine.ErrFailed, err.Error())
	}
	return n.purge()
}

// purge removes what was dropped, once no power cut can give it its old name back.
func (n *Nodes) purge() error {
	if _, err := n.FS.Size(n.Path(droppedName)); err != nil {
		return folder.UnlessAbsent(err)
	}
	if err := n.FS.SyncDir(n.Dir); err != nil {
		return err
	}
	return n.removeAll(n.Path(droppedName))
}

// removeAll follows no link: it looks only into what cannot be removed as it is.
func (n *Nodes) removeAll(path string) error {
	err := n.FS.Remove(path)
	if !errors.Is(err, fs.ErrExist) { // Which is also what a folder that is not empty gives.
		return folder.UnlessAbsent(err)
	}
	names, err := n.FS.List(path)
	for _, name := range names {
		err = errors.Join(err, n.removeAll(filepath.Join(path, name)))
	}
	if err != nil {
		return err
	}
	return n.FS.Remove(path)
}
