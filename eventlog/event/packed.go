package event

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"errors"
	"io"
	"sync"
)

// maxUnpackedBytes bounds the memory that a [Packed] from an imported log can take.
const maxUnpackedBytes = 64 << 20

// compressors spares each new session the megabyte that one allocates.
var compressors = sync.Pool{New: func() any {
	compressor, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed) // It fails only for an unknown level.
	return compressor
}}

// Pack returns the Data of a [Packed] for a value.
func Pack(value any) ([]byte, error) {
	var data bytes.Buffer
	compressor := compressors.Get().(*zlib.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&data)
	encoder := json.NewEncoder(compressor)
	encoder.SetEscapeHTML(false)
	if err := errors.Join(encoder.Encode(value), compressor.Close()); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// Unpack decodes the value.
func (p *Packed) Unpack(into any) error {
	text, err := zlib.NewReader(bytes.NewReader(p.Data))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(text, maxUnpackedBytes)).Decode(into)
}
