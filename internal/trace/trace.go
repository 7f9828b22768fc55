// Package trace writes spans of time in the Trace Event format, which Perfetto
// and chrome://tracing open. Several processes may append to one file, so no
// event waits in memory for long, and none crosses a pipe.
package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// MaxSpans bounds a file, at about 130 MB. The processes share it equally.
const MaxSpans = 1_000_000

// Every event that is appended starts with a comma, so the head holds the first.
const (
	head = `{"otherData":{"producer":"gradmesh"},"traceEvents":[` + "\n" + `{"ph":"M","name":"process_sort_index","pid":0,"args":{"sort_index":0}}`
	tail = "\n]}\n"
)

// A File is a trace that has been begun. It survives JSON, for other processes.
type File struct {
	Path  string
	Began time.Time
}

// Create begins a trace. It replaces an earlier trace, and nothing else.
func Create(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if start, err := io.ReadAll(io.LimitReader(f, int64(len(head)))); err != nil {
		return nil, err
	} else if len(start) > 0 && string(start) != head {
		return nil, fmt.Errorf("%s exists, and is not a trace that may be replaced", path)
	}
	return &File{path, time.Now()}, os.WriteFile(path, []byte(head), 0o666)
}

// Finish ends the trace, once every process has closed its part.
func (f *File) Finish() error {
	out, err := f.open()
	if err != nil {
		return err
	}
	_, err = out.WriteString(tail)
	return errors.Join(err, out.Close())
}

func (f *File) open() (*os.File, error) { return os.OpenFile(f.Path, os.O_WRONLY|os.O_APPEND, 0) }

// A Process is one worker's part of a trace.
type Process struct {
	tracks []*Track
	out    *os.File
}

// Join adds one of so many workers, with a track for each name.
func (f *File) Join(rank, workers int, tracks []string) (*Process, error) {
	out, err := f.open()
	if err != nil {
		return nil, err
	}
	// The same instant, with this process's monotonic clock.
	now := time.Now()
	began, p := now.Add(-now.Sub(f.Began)), &Process{out: out}
	for i, name := range tracks {
		// Perfetto takes a thread whose number is its process's for the main one, and 0 for idle time.
		t := &Track{out: out, began: began, pid: rank + 1, tid: workers + 1 + rank*len(tracks) + i, left: MaxSpans / workers / len(tracks)}
		t.add(event{Phase: "M", Name: "process_name", Args: map[string]string{"name": fmt.Sprint("worker ", rank)}})
		t.add(event{Phase: "M", Name: "thread_name", Args: map[string]string{"name": name}})
		t.flush()
		p.tracks = append(p.tracks, t)
	}
	return p, nil
}

// Track returns a track, which is nil if the process is.
func (p *Process) Track(i int) *Track {
	if p == nil {
		return nil
	}
	return p.tracks[i]
}

// Close writes what is left, and reports the first failure to write.
func (p *Process) Close() (err error) {
	if p == nil {
		return nil
	}
	for _, t := range p.tracks {
		if t.flush(); err == nil {
			err = t.err
		}
	}
	return errors.Join(err, p.out.Close())
}

// A Track is a row of spans. It serves one goroutine at a time.
type Track struct {
	out      *os.File
	began    time.Time
	pid, tid int
	left     int    // spans
	pending  []byte // whole events, since another's may follow any write
	err      error
}

type event struct {
	Phase    string   `json:"ph"`
	Category string   `json:"cat,omitempty"`
	Name     string   `json:"name"`
	PID      int      `json:"pid"`
	TID      int      `json:"tid"`
	Start    float64  `json:"ts"` // microseconds
	Duration *float64 `json:"dur,omitempty"`
	Args     any      `json:"args,omitempty"`
}

// Span records work of some kind on a subject. The args, unless nil, must survive JSON.
func (t *Track) Span(kind, subject string, start, end time.Time, args any) {
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	switch t.left--; {
	case t.left >= 0:
		t.add(event{Phase: "X", Category: kind, Name: kind + " " + subject, Start: micros(start.Sub(t.began)), Duration: new(micros(end.Sub(start))), Args: args})
	case t.left == -1:
		t.add(event{Phase: "i", Name: "the trace is full", Start: micros(start.Sub(t.began))})
	}
}

func (t *Track) add(e event) {
	const piece = 64 << 10
	e.PID, e.TID = t.pid, t.tid
	text, err := json.Marshal(e)
	if err != nil {
		panic(err)
	}
	if t.pending = append(append(t.pending, ",\n"...), text...); len(t.pending) >= piece {
		t.flush()
	}
}

func (t *Track) flush() {
	if t.err == nil {
		_, t.err = t.out.Write(t.pending)
	}
	t.pending = t.pending[:0]
}
