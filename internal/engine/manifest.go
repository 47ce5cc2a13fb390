package engine

import (
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// save makes state survive the process's death now, and a power cut within a tick. It needs mu.
func (l *Log) save() error {
	if err := l.store(); err != nil {
		return l.fail(err)
	}
	l.unsaved = true
	l.markBusy()
	return nil
}

func (l *Log) store() error {
	var value [format.ManifestSize]byte
	l.state.Put(&value)
	return l.manifest.Store(value[:])
}

// Witness notes that a cell beside the log has flushed its value. It costs no flush of its own.
func (l *Log) Witness(c *folder.Cell) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return l.refusal
	}
	l.state.Witness = c.Generation()
	return l.save()
}

// Vouch returns a CorruptError if a cell is another store's, or older than it was at a Witness.
func (l *Log) Vouch(c *folder.Cell) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Identity() != l.ID || c.Generation() < l.state.Witness {
		return &CorruptError{File: c.Path()}
	}
	return nil
}

// commit runs change under mu, and makes the state that it leaves durable.
func (l *Log) commit(change func()) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return l.failure
	}
	change()
	return l.flushManifest()
}

// commitIf makes state durable if needed, which runs under mu, says so.
func (l *Log) commitIf(needed func() bool) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.state.Mark.Next
	if l.failure != nil || l.state.Clean || !needed() {
		return l.failure
	}
	return l.proveMark(before)
}

// proveMark is flushManifest for a mark that may have stepped over dead records from before on. It
// promises nothing until the manifest is flushed.
func (l *Log) proveMark(before uint64) error {
	l.unproven = l.state.Mark.Next - before
	if err := l.flushManifest(); err != nil {
		return err
	}
	l.unproven = 0
	return nil
}

// flushManifest needs syncMu and mu, and lets go of mu while the device works.
func (l *Log) flushManifest() error {
	var value [format.ManifestSize]byte
	l.state.Put(&value)
	front := l.state.Front
	if err := l.manifest.Stage(value[:]); err != nil {
		return l.fail(err)
	}
	l.unsaved = false

	l.mu.Unlock()
	err := l.manifest.Flush()
	l.mu.Lock()
	if err != nil {
		return l.fail(err)
	}
	l.savedFront = front
	return nil
}

// loadManifest decodes the value that the manifest's cell last loaded.
func (l *Log) loadManifest() (format.Manifest, error) {
	m, ok := format.ParseManifest(l.manifest.Value())
	if !ok {
		return m, &CorruptError{File: l.Path(folder.ManifestName)}
	}
	return m, nil
}
