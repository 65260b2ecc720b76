package event

import (
	"fmt"
	"strconv"

	"github.com/refold/refold/eventlog/codec"
)

// Encoder builds a commit's payload: for each event, its kind and then a map of
// its fields. The zero value is ready to use.
type Encoder struct {
	enc   codec.Encoder
	count int
}

// Add appends one event.
func (e *Encoder) Add(event Event) {
	e.enc.Uint(uint64(event.Kind()))
	e.enc.Value(kinds[event.Kind()].schema, event)
	e.count++
}

// Count returns the number of events added.
func (e *Encoder) Count() int { return e.count }

// Payload returns the encoded events. It is valid until the next Add or Reset.
func (e *Encoder) Payload() []byte { return e.enc.Bytes() }

// Reset empties the encoder and keeps its memory.
func (e *Encoder) Reset() {
	e.enc.Reset()
	e.count = 0
}

// Decoder reads payloads. The zero value is ready to use.
type Decoder struct {
	// Strict makes a field from a newer release a [*codec.UnknownFieldError], where it would be skipped.
	Strict bool

	dec *codec.Decoder
}

// Decode appends to events the count events that payload must hold. They share
// no memory with it. A kind from a newer release is an [*UnknownKindError].
func (d *Decoder) Decode(events []Event, payload []byte, count int) ([]Event, error) {
	if d.dec == nil {
		d.dec = codec.NewDecoder(nil)
	}
	d.dec.Strict = d.Strict
	d.dec.Reset(payload)
	for range count {
		number, err := d.dec.Uint()
		if err != nil {
			return nil, fmt.Errorf("event kind: %w", err)
		}
		if number == 0 || number >= uint64(len(kinds)) {
			return nil, &UnknownKindError{strconv.FormatUint(number, 10)}
		}
		event := Kind(number).empty()
		if err := d.dec.Value(kinds[number].schema, event); err != nil {
			return nil, fmt.Errorf("%s: %w", Kind(number), err)
		}
		events = append(events, event)
	}
	return events, d.dec.End()
}
