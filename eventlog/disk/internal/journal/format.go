// Package journal lets the logs of many sessions share one sync.
//
// A journal is a file of fixed size that is written round and round. A log
// that has joined it writes each entry to its own segment without a sync, and
// then a copy to the journal, where the copies of all waiting logs are synced
// together. The copies are read only if a power cut has left holes in a segment.
//
// The package knows nothing of segments, markers or locks: package disk does.
package journal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"

	"github.com/refold/refold/eventlog/event"
)

// One write is one batch. It starts at a block and is padded to whole blocks,
// so a torn write cannot harm an earlier batch. Integers are big-endian.
//
//	batch:   0       4        8      12        13
//	         | magic | CRC32C | size | version | records … | zeros … |
//
//	record:  0         16       24       32     36
//	         | session | marker | offset | size | sealed frame … |
//
// The checksum covers everything from size to the last record. Batches need no order
// and no expiry: a record says where its frame belongs, and that never stops being true.
const (
	// BlockSize divides the offset and the length of every write.
	BlockSize = 4 << 10

	batchMagic       = "RFJB"
	batchHeaderSize  = 13
	formatVersion    = 2
	recordHeaderSize = 36
	maxBatchSize     = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Ticket stands for one stay of one log in a journal. The log keeps it, and the
// journal does not: without it, the log's records cannot be read.
type Ticket struct {
	Stay
	Key [32]byte
}

// Stay names the records of a log from when it joins until it leaves.
type Stay struct {
	Session event.ID
	Marker  uint64 // the index of the log's entry that holds the ticket
}

// NewTicket returns a ticket with a new key.
func NewTicket(stay Stay) Ticket {
	ticket := Ticket{Stay: stay}
	_, _ = rand.Read(ticket.Key[:]) // It never fails.
	return ticket
}

// sealer encrypts and authenticates the frames of one stay, with AES-256-GCM. The nonce is the
// frame's offset in its segment, which never repeats, because a stay ends with its segment.
type sealer struct {
	aead  cipher.AEAD
	nonce [12]byte
}

func newSealer(key [32]byte) *sealer {
	// Neither call fails for a key of this size.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCM(block)
	return &sealer{aead: aead}
}

func (s *sealer) nonceFor(offset int64) []byte {
	binary.BigEndian.PutUint64(s.nonce[:], uint64(offset))
	return s.nonce[:]
}

func (s *sealer) appendRecord(dst []byte, stay Stay, offset int64, frame []byte) []byte {
	dst = appendRecordHeader(dst, stay, offset, len(frame)+s.aead.Overhead())
	return s.aead.Seal(dst, s.nonceFor(offset), frame, nil)
}

func appendRecordHeader(dst []byte, stay Stay, offset int64, size int) []byte {
	dst = append(dst, stay.Session[:]...)
	dst = binary.BigEndian.AppendUint64(dst, stay.Marker)
	dst = binary.BigEndian.AppendUint64(dst, uint64(offset))
	return binary.BigEndian.AppendUint32(dst, uint32(size))
}

func startBatch(dst []byte) []byte {
	dst = append(dst[:0], batchMagic...)
	return append(dst, 0, 0, 0, 0, 0, 0, 0, 0, formatVersion)
}

// finishBatch fills in the header of a batch, and pads it.
func finishBatch(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)))
	binary.BigEndian.PutUint32(batch[4:], crc32.Checksum(batch[8:], castagnoli))
	return append(batch, make([]byte, paddedSize(len(batch))-int64(len(batch)))...)
}

func paddedSize(size int) int64 { return (int64(size) + BlockSize - 1) / BlockSize * BlockSize }
