package journal

import "sync"

// A shown is the index as Get sees it. It has a lock of its own, which is taken after Journal.mu and
// held only to change the index, so that Get waits for nothing else.
type shown struct {
	sync.RWMutex
	root *node
}

// showBefore is applyBefore for a journal that has readers. While it applies a large transaction, they
// go on in a snapshot. It needs mu.
func (j *Journal) showBefore(next uint64) {
	ops := 0
	for i := j.applied; i < len(j.pending) && j.pending[i].seq < next; i++ {
		ops += len(j.pending[i].txn.ops)
	}
	j.shown.Lock()
	if ops < manyOps+j.index.records/256 { // A snapshot makes writers copy the nodes that they touch.
		j.applyBefore(next)
	} else {
		j.shown.root = j.index.snapshot()
		j.shown.Unlock()
		j.applyBefore(next)
		j.shown.Lock()
		j.shown.root = &j.index.root
	}
	j.visible.Store(next)
	j.shown.Unlock()
}
