package compact

// A policy is what a Compactor remembers to decide when to act. It and the methods in this file
// need Compactor.mu.
type policy struct {
	lapEnd  uint64 // the files through this one are to go, whatever they hold
	full    bool   // the disk is
	outworn int64  // the bytes of dropped files that were begun since the files last started small
	restart bool   // the files are to start small at the next step
	credit  int64  // what writers may add although compaction is behind
	steps   int64
	reserve int64 // the room that the store has set aside for deletes

	lapLive    int64 // the live bytes when the lap began
	lapWritten int64 // what writers have added since
}

// due reports whether to make a step now, and begins a lap where a full disk calls for one.
func (c *Compactor) due() bool {
	const leastGain = 4 << 10
	live, dead := c.ledger.gain()
	if c.full && !c.holds(c.lapEnd) && dead > live/8+leastGain {
		c.beginLap()
	}
	// In a small store, the slack of one file lets records that die young do so before they are copied.
	return c.holds(c.lapEnd) ||
		len(c.ledger.files) > 1 && (c.ledger.files[0].Live == 0 || dead > max(live, min(live, c.fileSize)+c.fileSize))
}

// behind reports whether there is so much garbage that writers must be slowed.
func (c *Compactor) behind() bool {
	live, dead := c.ledger.gain()
	if c.full {
		return dead > live/4
	}
	return dead > live+live/8+2*c.fileSize
}

// overdrawn reports whether writes during a lap on a full disk have taken too much room, as the
// deletes of tiny records do. What they free may lie at the lap's very end, so they get only the half
// of the reserve that is left when a lap begins. Nor may they take more than they free, or it would
// find no room to copy the former reserve. Either way the store could never be emptied.
func (c *Compactor) overdrawn() bool {
	live, _ := c.ledger.Totals()
	return c.full && c.holds(c.lapEnd) && c.lapWritten > min(c.reserve/2, c.lapLive-live)
}

// untidy reports whether a small store has files that are far too large for it. They serve it while
// it is busy; once it is idle, it is copied into small ones.
func (c *Compactor) untidy() bool {
	const leastGain = 1 << 20
	live, dead := c.ledger.gain()
	return live < c.fileSize && dead+c.outworn > live+leastGain && !c.holds(c.lapEnd)
}

// holds reports whether any file through the given one is left.
func (c *Compactor) holds(file uint64) bool {
	return len(c.ledger.files) > 0 && c.ledger.files[0].ID <= file
}

func (c *Compactor) beginLap() {
	c.lapEnd = c.ledger.newest().ID
	c.lapLive, c.lapWritten = c.ledger.live, 0
}

// dropped notes a step that has removed the files before first.
func (c *Compactor) dropped(first uint64) {
	before := c.ledger.bytes
	c.ledger.DropBefore(first)
	c.steps++
	c.outworn += before - c.ledger.bytes
}
