package mmapqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/shale/shale/segment"
)

// A Handler deals with consecutive items, which it must not change. It returns nil when all are
// done. After an error or a panic it is given them again, except those that a limit has dropped.
type Handler func(ctx context.Context, items []Item) error

// ProcessOptions configure Process. With the zero value the items are handled in order, and one
// that fails is tried for ever.
type ProcessOptions struct {
	// Batch bounds what the handler is given at once. The default is 256 items and 1 MiB.
	Batch Limit
	// Workers is how many batches are handled at the same time, and so out of order. The default is 1.
	Workers int
	// Backoff is the pause after a first failure, and doubles up to MaxBackoff. The defaults are
	// 100 ms and 30 s. Each pause is cut by up to a quarter, at random.
	Backoff, MaxBackoff time.Duration
	// MaxAttempts is how often a batch is tried; 0 is for ever. Its items are then tried one by one,
	// as often. One that still fails goes to DeadLetter, or else ends Process and stays in the queue.
	MaxAttempts int
	// DeadLetter takes the items that have used up MaxAttempts. They are durable there before they
	// are removed here, and Process waits while it is full.
	DeadLetter *Queue
	// SkipDamaged reports a damaged item and goes on behind it. By default it ends Process.
	SkipDamaged bool
	// OnError hears of each failed attempt, and of skipped damage with no items. By default they go
	// to the queue's logger.
	OnError func(items []Item, err error)
}

func (o ProcessOptions) resolve(q *Queue) (ProcessOptions, error) {
	switch {
	case o.Batch.check() != nil:
		return o, fmt.Errorf("option Batch: %w", o.Batch.check())
	case o.Workers < 0:
		return o, fmt.Errorf("option Workers: %d is negative", o.Workers)
	case o.Backoff < 0:
		return o, fmt.Errorf("option Backoff: %v is negative", o.Backoff)
	case o.MaxBackoff != 0 && o.MaxBackoff < o.Backoff:
		return o, fmt.Errorf("option MaxBackoff: %v is less than Backoff", o.MaxBackoff)
	case o.MaxAttempts < 0:
		return o, fmt.Errorf("option MaxAttempts: %d is negative", o.MaxAttempts)
	case o.DeadLetter != nil && o.MaxAttempts == 0:
		return o, errors.New("option DeadLetter: it needs MaxAttempts")
	case o.DeadLetter != nil && o.DeadLetter == q:
		return o, errors.New("option DeadLetter: it is the queue itself")
	}
	if o.Batch.Items == 0 && o.Batch.Bytes == 0 {
		o.Batch.Items, o.Batch.Bytes = 256, 1<<20
	}
	o.Workers = cmp.Or(o.Workers, 1)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(o.Backoff, 30*time.Second))
	o.Backoff = cmp.Or(o.Backoff, min(o.MaxBackoff, 100*time.Millisecond))
	return o, nil
}

// Process gives batches of items to handle, and removes each once it and all before it are done.
// It runs until ctx ends, the queue is closed or an item cannot be dealt with, waits for the
// handlers, and returns the cause. While it runs, nothing else should move this consumer.
func (c *Consumer) Process(ctx context.Context, handle Handler, opts ProcessOptions) error {
	opts, err := opts.resolve(c.queue)
	if owned := c.owned.Load(); err == nil && owned != nil {
		_, _, err = owned.Bounds() // If the consumer was deleted, own would make it again.
	}
	if err == nil {
		_, err = c.own()
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.queue.life, func() { stop(segment.ErrClosed) })()
	p := &processor{ProcessOptions: opts, consumer: c, handle: handle, turn: make(chan uint64, 1)}
	// One slow batch must not let the others run so far ahead that a crash repeats them all.
	p.window = make(chan struct{}, 4*opts.Workers)
	p.turn <- 0
	work := p.work
	if opts.Workers == 1 {
		work = p.workAlone
	}
	var workers sync.WaitGroup
	for range opts.Workers {
		workers.Go(func() {
			err := errors.New("a handler ended its goroutine")
			defer func() { stop(err) }()
			err = work(ctx)
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

type processor struct {
	ProcessOptions
	consumer *Consumer
	handle   Handler
	turn     chan uint64   // holds the next item to read, unless a worker is reading
	window   chan struct{} // holds a token for each job

	mu   sync.Mutex
	jobs []*job // read and not yet removed, in order
}

// A job is a batch, or a stretch of damage.
type job struct {
	last  uint64
	items []Item
	done  bool
}

func (p *processor) work(ctx context.Context) error {
	for ctx.Err() == nil {
		j, err := p.take(ctx)
		if err == nil && len(j.items) > 0 {
			err = p.deliver(ctx, j)
		}
		if err == nil {
			err = p.finish(j)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// workAlone is work without the turns and the window, which cost as much as a small batch does.
func (p *processor) workAlone(ctx context.Context) (err error) {
	j := new(job)
	for p.jobs = []*job{j}; err == nil && ctx.Err() == nil; {
		if err = p.read(ctx, j.last+1, j); err == nil && len(j.items) > 0 {
			err = p.deliver(ctx, j)
		}
		if err == nil {
			err = p.consumer.Remove(j.last)
		}
	}
	return cmp.Or(err, ctx.Err())
}

func (p *processor) read(ctx context.Context, from uint64, j *job) (err error) {
	j.items = nil // They must not stay in memory during the wait.
	if j.items, err = p.consumer.Read(ctx, from, p.Batch); err == nil {
		j.last = j.items[len(j.items)-1].Seq
	} else if damage, ok := errors.AsType[*segment.CorruptError](err); ok && damage.Last > 0 && p.SkipDamaged {
		p.report(nil, err)
		j.last, err = damage.Last, nil
	}
	return err
}

func (p *processor) take(ctx context.Context) (*job, error) {
	var from uint64
	select {
	case from = <-p.turn:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := p.enter(ctx, 1); err != nil {
		return nil, err
	}
	j := new(job)
	if err := p.read(ctx, from, j); err != nil {
		_ = p.enter(ctx, cap(p.window)-1) // The jobs before it are finished first, if they can be.
		return nil, err
	}
	p.mu.Lock()
	p.jobs = append(p.jobs, j)
	p.mu.Unlock()
	p.turn <- j.last + 1
	return j, nil
}

// enter takes so many places in the window.
func (p *processor) enter(ctx context.Context, places int) error {
	for range places {
		select {
		case p.window <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// finish removes the job's items and those of the finished jobs behind it, if none before it is left.
func (p *processor) finish(j *job) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	j.done, j.items = true, nil
	for len(p.jobs) > 0 && p.jobs[0].done {
		if err := p.consumer.Remove(p.jobs[0].last); err != nil {
			return err
		}
		p.jobs = p.jobs[1:]
		<-p.window
	}
	return nil
}

// deliver returns nil once each of the job's items is handled or in the dead-letter queue.
func (p *processor) deliver(ctx context.Context, j *job) error {
	err := p.attempt(ctx, j.items)
	if err == nil || ctx.Err() != nil {
		return err
	}
	for i, item := range j.items {
		if len(j.items) > 1 {
			err = p.attempt(ctx, j.items[i:i+1:i+1])
		}
		if err != nil && ctx.Err() == nil {
			err = p.giveUp(ctx, item, err)
		}
		if err == nil {
			err = p.progress(j, item.Seq)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// progress removes a part of a job, if none before it is left.
func (p *processor) progress(j *job, seq uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.jobs[0] != j {
		return nil
	}
	return p.consumer.Remove(seq)
}

func (p *processor) giveUp(ctx context.Context, item Item, cause error) error {
	if p.DeadLetter == nil {
		return fmt.Errorf("item %d has failed %d times: %w", item.Seq, p.MaxAttempts, cause)
	}
	seq, err := p.DeadLetter.AddWait(ctx, item.Data)
	if err == nil {
		err = p.DeadLetter.WaitDurable(ctx, seq)
	}
	if err != nil {
		return fmt.Errorf("item %d cannot go to the dead-letter queue: %w", item.Seq, err)
	}
	return nil
}

// attempt calls the handler until it succeeds, ctx ends, the attempts are used up, or a limit of
// the queue has dropped the items.
func (p *processor) attempt(ctx context.Context, items []Item) error {
	for n, pause := 1, p.Backoff; ctx.Err() == nil; n, pause = n+1, pause+min(pause, p.MaxBackoff-pause) {
		if n > 1 {
			if items = p.undropped(items); len(items) == 0 {
				return nil
			}
		}
		err := p.call(ctx, items)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if p.report(items, err); n == p.MaxAttempts {
			return err
		}
		sleep(ctx, pause-rand.N(pause/4+1))
	}
	return ctx.Err()
}

func (p *processor) undropped(items []Item) []Item {
	for head, _ := p.consumer.queue.log.Bounds(); len(items) > 0 && items[0].Seq < head; {
		items = items[1:]
	}
	return items
}

func (p *processor) call(ctx context.Context, items []Item) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())
		}
	}()
	return p.handle(ctx, items)
}

func (p *processor) report(items []Item, err error) {
	q := p.consumer.queue
	switch {
	case p.OnError != nil:
		p.OnError(items, err)
	case len(items) == 0:
		q.log.Options().Logger.Error("shale: skipped damaged items", "dir", q.Path(), "cause", err)
	default:
		q.log.Options().Logger.Warn("shale: a handler failed", "dir", q.Path(), "first", items[0].Seq, "items", len(items), "cause", err)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
