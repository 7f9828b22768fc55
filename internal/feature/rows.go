package feature

import (
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/data"
)

// EncodeRows fills b from rows that map a column's name to its cell, written as
// in a file: a bag as "id:weight id:weight", a vector as numbers between spaces, and so on.
// Every input column must be present, if only as "". Labels are not read.
// Errors count rows from 1.
func (e *Encoder) EncodeRows(b *Batch, rows []map[string]string) error {
	cells := make([]string, 0, len(rows)*len(e.columns))
	for i, named := range rows {
		for j := range e.columns {
			cell, ok := named[e.columns[j].Name]
			if !ok {
				return fmt.Errorf("row %d: no column %q", i+1, e.columns[j].Name)
			}
			cells = append(cells, cell)
		}
	}
	return e.EncodeCells(b, cells, 0)
}

// EncodeCells is EncodeRows for cells that run row by row, in the order of the
// input columns. For its errors, it is told how many rows came before.
func (e *Encoder) EncodeCells(b *Batch, cells []string, before int) error {
	binding := &Binding{header: &data.Header{Columns: make([]data.Column, len(e.columns))}, label: -1, weight: -1, group: -1}
	for i := range e.columns {
		binding.inputs = append(binding.inputs, i)
	}
	e.Reset(b)
	var record []byte
	for cells := range slices.Chunk(cells, len(e.columns)) {
		row := data.NewRow(cells)
		var err error
		if record, err = e.AppendRecord(record[:0], binding, &row); err != nil {
			return fmt.Errorf("row %d, %w", before+b.N+1, err)
		}
		if err := e.Gather(b, [][]byte{record}); err != nil {
			return err
		}
	}
	return nil
}
