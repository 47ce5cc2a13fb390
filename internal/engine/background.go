package engine

import (
	"sync"
	"time"
)

const (
	// tickEvery is how long a change to the manifest may stay unflushed, and a file mapped unread.
	tickEvery = time.Second
	// idleTail is the largest tail that an idle, empty log keeps.
	idleTail = 1 << 20
)

// background is a log's own work. A goroutine or a timer exists only while it has some, so an idle
// log wakes nobody. It is under Log.mu.
type background struct {
	flusher, reclaimer, keeper task
	tick, interval             alarm
	busy                       bool // something was written since the last tick
	tasks                      sync.WaitGroup
}

type task struct{ running, again bool }

// start runs work in a goroutine, or once more if it is already running. It needs mu.
func (l *Log) start(t *task, work func()) {
	if t.again = true; t.running || l.closed {
		return
	}
	t.running = true
	l.tasks.Go(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for t.again && !l.closed {
			t.again = false
			l.mu.Unlock()
			work()
			l.mu.Lock()
		}
		t.running = false
	})
}

type alarm struct {
	timer *time.Timer
	armed bool
}

// arm runs ring under mu, after a delay. It needs mu.
func (l *Log) arm(a *alarm, delay time.Duration, ring func()) {
	if a.armed || l.closed {
		return
	}
	a.armed = true
	l.tasks.Add(1)
	a.timer = time.AfterFunc(delay, func() {
		defer l.tasks.Done()
		l.mu.Lock()
		defer l.mu.Unlock()
		a.armed = false
		ring()
	})
}

// stopBackground waits for the work of a closed log.
func (l *Log) stopBackground() {
	l.mu.Lock()
	for _, a := range []*alarm{&l.tick, &l.interval} {
		if a.armed && a.timer.Stop() {
			l.tasks.Done()
		}
	}
	l.mu.Unlock()
	l.tasks.Wait()
}

// markBusy needs mu.
func (l *Log) markBusy() {
	if !l.busy {
		l.busy = true
		l.keepTicking()
	}
}

// keepTicking needs mu.
func (l *Log) keepTicking() {
	if !l.tick.armed {
		l.arm(&l.tick, tickEvery, func() { l.start(&l.keeper, l.keepHouse) })
	}
}

// keepHouse flushes the manifest and unmaps cold files. After a tick without a write, it gives
// back what only a busy log needs, and stops the ticks.
func (l *Log) keepHouse() {
	l.mu.Lock()
	cold := l.cache.evict(func(f *file) bool {
		wasRead := f.read
		f.read = false
		return !wasRead && f.unused()
	})
	l.cache.settle()
	busy := l.busy
	if l.busy = false; !busy && len(l.stage.bytes) == 0 {
		l.stage.bytes = nil
	}
	if busy || len(l.cache.files) > 0 {
		l.keepTicking()
	}
	l.mu.Unlock()
	l.unpin(cold...)
	if l.opts.ReadOnly {
		return
	}
	_ = l.commitIf(func() bool { return l.unsaved }) // A failure is logged, and each later write reports it.
	if busy {
		l.reclaimMu.Lock()
		defer l.reclaimMu.Unlock()
		l.sweepAgain()
		return
	}
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	l.shrink(idleTail)
}
