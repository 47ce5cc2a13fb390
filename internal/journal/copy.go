package journal

import "github.com/shale/shale/internal/engine"

// move copies all that is ready, and waits for each chunk as a writer would.
func (p *pass) move() error {
	j := p.j
	for rest := p.ready; len(rest) > 0 && p.ctx.Err() == nil; rest = rest[len(p.chunk):] {
		if err := j.spareDeletes(p.file.Extent().ID); err != nil {
			return err
		}
		p.chunk = p.cut(rest)
		j.writeMu.Lock()
		err := p.copyChunk()
		beside := j.written - p.written
		p.written = j.written
		j.writeMu.Unlock()
		if err == nil {
			err = j.settle()
		}
		if err != nil {
			return err
		}
		// Beside durable writers, a chunk keeps in step with them: large enough that they need not be
		// held back, and no larger, since they wait for its bytes in their flush.
		if p.budget = min(2*p.budget, maxChunk); beside > 0 && j.cfg.Storage.Sync == engine.SyncAlways {
			p.budget = min(max(3*beside/2, minChunk), maxChunk)
		}
	}
	p.progress(p.passed)
	p.ready, p.size, p.passed = p.ready[:0], 0, 0
	return p.ctx.Err()
}

// cut returns the next chunk. Only a large transaction makes for more than one.
func (p *pass) cut(rest []candidate) []candidate {
	var size int64
	for i, c := range rest {
		if size >= 2*maxChunk && c.kind != Commit {
			return rest[:i]
		}
		size += int64(c.size)
	}
	return rest
}

// copyChunk needs writeMu.
func (p *pass) copyChunk() error {
	j, b := p.j, p.b
	p.confirm()
	// A batch that does not fit leaves the end of a file unused. On a full disk, whose files are small,
	// that must come to less than the garbage that a lap gets rid of.
	largest := int(min(maxBatch, j.cfg.Storage.SegmentSize/64))
	usual := int(min(int64(largest), p.room/1024+1))
	b.reset()
	together, began := 0, 0 // the copies at the batch's end that wait for their Commit, and its size before them
	for i := range p.chunk {
		c := &p.chunk[i]
		if together == 0 && b.size() >= usual || c.kind == Prepare || c.kind != Commit && b.size()-began >= largest {
			if err := j.appendCopies(b); err != nil {
				return err
			}
			together = 0
		}
		if together == 0 {
			began = b.size()
		}
		switch c.kind {
		case 0:
		case Prepare: // The batch is empty, so the counts include all copies so far.
			j.addOutcome(b, c.head, 0, j.txs.find(c.tx).prepare.data)
		case Commit:
			if together > 0 {
				j.addOutcome(b, c.head, together, nil)
				together = 0
			}
		default:
			if err := p.copyOp(c); err != nil {
				return err
			}
			if c.copy && c.tx != 0 && j.traces.find(c.tx) == nil {
				together++
			}
			b.async = b.async || !c.copy // Prepared.Ops reads it at once.
		}
	}
	return j.appendCopies(b)
}

// confirm gives the kind 0 to the candidates that are not live at the end of the log, and leaves the
// others as they are to be written. It needs writeMu.
func (p *pass) confirm() {
	j := p.j
	j.mu.RLock()
	defer j.mu.RUnlock()
	var fates map[uint64]Kind
	if len(j.pending) > 0 {
		fates = make(map[uint64]Kind, len(p.chunk))
		for i := range p.chunk {
			fates[p.chunk[i].id] = 0
		}
		j.fates(fates)
	}
	for i := range p.chunk {
		c := &p.chunk[i]
		if !c.copy {
			if t := j.txs.find(c.tx); t == nil || !t.liesAt(c.head, c.at) {
				c.kind = 0
			}
			continue
		}
		if c.kind == Commit {
			continue
		}
		leaf, i, found := j.index.root.last(c.id)
		var now piece
		if found {
			if now = leaf.keys[i]; now.n != c.rank {
				now, _ = j.index.root.piece(c.id, c.rank)
			}
		}
		switch fate := fates[c.id]; {
		case now.at != c.at || fate == Put || fate == Delete:
			c.kind = 0
		case leaf.keys[i].n == 0 && fate != Update: // It is the whole record.
			if c.stamp = (stamp{}); c.alone && j.traces.find(c.tx) == nil {
				c.tx, c.n = 0, 0
			}
		case c.since == 0: // Damage has taken the Commit that gave it its place among the updates.
			c.kind = 0
		}
		if j.txs.find(c.tx) != nil { // No writer of ours gives an id out twice, but a load would refuse the copy.
			c.tx = 0
		}
	}
}

func (p *pass) copyOp(c *candidate) error {
	return p.file.Read(c.at.pos().Offset, func(payload []byte) {
		var e entry
		e.parse(payload)
		e.head, e.stamp = c.head, c.stamp
		p.b.add(&e)
	})
}

// appendCopies writes and empties a batch of compaction's. It needs writeMu.
func (j *Journal) appendCopies(b *batch) (err error) {
	if len(b.entries) > 0 {
		_, err = j.append(b, nil, true)
	}
	b.reset()
	return err
}
