package cluster

import (
	"context"
	"sync"
)

// PutRaw writes what no Seat would.
func (b *Board) PutRaw(ctx context.Context, doc Doc, text string) error {
	_, err := b.commit(ctx, transaction{changes: []entry{{key: doc.key(), value: []byte(text)}}})
	return err
}

// Echoing returns a board in memory that reports only on a transaction's second
// arrival, and where the last few arrive yet again before each new one.
func Echoing() *Board {
	b, _ := open(context.Background(), &echoing{memory: newMemory()}, 0)
	return b
}

type echoing struct {
	*memory
	mu   sync.Mutex
	past []transaction
}

func (e *echoing) commit(ctx context.Context, t transaction) (result, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := len(e.past) - 1; i >= max(0, len(e.past)-3); i-- {
		_, _ = e.memory.commit(ctx, e.past[i])
	}
	if len(t.created) > 0 && len(t.modified) > 0 { // a seat's write
		e.past = append(e.past, t)
	}
	_, _ = e.memory.commit(ctx, t)
	return e.memory.commit(ctx, t)
}
