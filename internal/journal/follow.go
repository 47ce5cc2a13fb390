package journal

import (
	"context"
	"errors"

	"github.com/shale/shale/internal/engine"
)

// Refresh brings a follower up to date with its writer. Each read does so by itself.
func (j *Journal) Refresh() error {
	if !j.cfg.Storage.ReadOnly {
		return nil
	}
	return j.follow()
}

func (j *Journal) follow() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if j.closed.Load() {
		return engine.ErrClosed
	}
	if _, next := j.log.Bounds(); next == j.next && !j.loading() {
		if _, first := j.log.Front(); first == j.first {
			return nil
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.shown.Lock()
	defer j.shown.Unlock()
	_, first := j.log.Front()
	err := engine.ErrNotFound
	if !j.loading() {
		err = newLoader(j).replay()
	}
	for file := j.first; file < first && err == nil; file++ {
		if j.ledger.Live(file) > 0 {
			err = engine.ErrNotFound // The writer has given up something without a word, as a salvage does.
		}
	}
	if errors.Is(err, engine.ErrNotFound) {
		if j.observer != nil {
			j.observer.Reset()
		}
		_, err = j.load()
	}
	if err == nil {
		j.forgetBefore(first)
		j.ledger.DropBefore(first)
	}
	return err
}

// Wait returns once a follower has more to take in than its last Refresh has.
func (j *Journal) Wait(ctx context.Context) error {
	if err := j.log.Wait(ctx, j.visible.Load()); !errors.Is(err, engine.ErrNotFound) {
		return err
	}
	return nil
}
