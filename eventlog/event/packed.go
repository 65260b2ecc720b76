package event

import (
	"bytes"
	"compress/zlib"
	"crypto/sha256"
	"encoding/json"
	"io"
	"sync"
)

// maxUnpackedBytes bounds the memory that a [Packed] from an imported log can take.
const maxUnpackedBytes = 64 << 20

// A [Packer] remembers this many results, of up to this size.
const (
	maxRemembered      = 16
	maxRememberedBytes = 64 << 10
)

// compressors spares each value the megabyte that one allocates.
var compressors = sync.Pool{New: func() any {
	compressor, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed) // It fails only for an unknown level.
	return compressor
}}

// Packer makes the Data of a [Packed]. It remembers its last few results, since every new session
// of an agent packs the same prompt and tools. The zero value is ready, and is safe for concurrent use.
type Packer struct {
	mu     sync.Mutex
	recent map[[sha256.Size]byte][]byte // by the digest of their JSON
}

// Pack returns the Data for a value. It may be shared, so do not change it.
func (p *Packer) Pack(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	digest := sha256.Sum256(text.Bytes())
	data := p.recall(digest)
	if data == nil {
		data = compress(text.Bytes())
		p.remember(digest, data)
	}
	return data, nil
}

func (p *Packer) recall(digest [sha256.Size]byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.recent[digest]
}

func (p *Packer) remember(digest [sha256.Size]byte, data []byte) {
	if len(data) > maxRememberedBytes {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.recent == nil || len(p.recent) == maxRemembered {
		p.recent = map[[sha256.Size]byte][]byte{}
	}
	p.recent[digest] = data
}

func compress(text []byte) []byte {
	var data bytes.Buffer
	compressor := compressors.Get().(*zlib.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&data)
	// Writing to memory cannot fail.
	_, _ = compressor.Write(text)
	_ = compressor.Close()
	return data.Bytes()
}

// Unpack decodes the value.
func (p *Packed) Unpack(into any) error {
	text, err := zlib.NewReader(bytes.NewReader(p.Data))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(text, maxUnpackedBytes)).Decode(into)
}
