package format_test

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/shale/shale/internal/format"
)

const salt = 0x0123456789abcdef

// example returns the file that docs/format.md works through.
func example() []byte {
	file := make([]byte, format.Start+40)
	header := format.Header{
		Identity: format.Identity{Version: 1, Kind: format.Log, Store: [16]byte([]byte("sixteen-byte-id!"))},
		Salt:     salt,
		Prev:     format.Extent{First: 1, Next: 1, End: format.Start},
	}
	header.Put(file)
	format.PutRecord(file, format.Start, salt, 0, true, format.Sum([]byte("hello")), []byte("hello"))
	format.PutRecord(file, format.Start+24, salt, 1, false, format.Sum(nil), nil)
	return file
}

func TestTheDocumentedExampleIsWhatIsWritten(t *testing.T) {
	page, err := os.ReadFile("../../docs/format.md")
	if err != nil {
		t.Fatal(err)
	}
	if dump := hex.Dump(example()); !strings.Contains(strings.ReplaceAll(string(page), "\r", ""), dump) {
		t.Errorf("docs/format.md does not show:\n%s", dump)
	}
}

func TestRecordIsValidOnlyInItsPlaceAndLife(t *testing.T) {
	file := example()
	if h, ok := format.ParseRecord(file, format.Start, salt); !ok || !h.More() || string(h.Payload(file, format.Start)) != "hello" {
		t.Fatalf("got %+v, %v", h, ok)
	}
	for bit := range 64 {
		if _, ok := format.ParseRecord(file, format.Start, salt^1<<bit); ok {
			t.Errorf("valid with bit %d of the salt changed", bit)
		}
	}
	for shift := format.Align; shift < 1<<16; shift += format.Align {
		moved := append(make([]byte, shift), file...)
		if _, ok := format.ParseRecord(moved, format.Start+shift, salt); ok {
			t.Errorf("valid %d bytes further on", shift)
		}
	}
}

func TestEveryChangeOfOneOrTwoHeaderBitsIsSeen(t *testing.T) {
	const bits = 8 * format.RecordHeaderSize
	for i := range bits {
		for j := i; j < bits; j++ {
			file := append(example(), make([]byte, 4096)...)
			file[format.Start+i/8] ^= 1 << (i % 8)
			if j != i {
				file[format.Start+j/8] ^= 1 << (j % 8)
			}
			if _, ok := format.ParseRecord(file, format.Start, salt); ok {
				t.Errorf("valid with bits %d and %d changed", i, j)
			}
		}
	}
}
