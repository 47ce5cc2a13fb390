package format

// ManifestSize is the length of an encoded Manifest.
const ManifestSize = extentSize + 56

// A Manifest is the value of a store's main cell. The kernel may write it at any moment, so it
// never claims more than is already true.
type Manifest struct {
	// Mark is how far the records are known to be durable. Recovery starts there.
	Mark Extent
	// Sealed says that Mark's file takes no more records, whatever lies behind Mark.End.
	Sealed bool
	// Epoch rises at each cut. A file behind Mark that was begun in an earlier epoch is void.
	Epoch uint64
	// FirstFile is the oldest file. Those before it were reclaimed; a later one that is absent
	// is lost. It is Mark.ID+1 when Mark's own file is gone.
	FirstFile uint64
	// Front is the first record.
	Front uint64
	// Truncations counts the calls that dropped records from the back, and TruncatedAt is the first
	// record that the last one dropped. They tell a follower what it may no longer read.
	Truncations, TruncatedAt uint64
	// Witness is a generation that the store's other cell, if it has one, has made durable.
	// A cell that is found behind it is an old copy.
	Witness uint64
	// Clean says that the store was closed, and that nothing was written behind Mark.
	Clean bool
	// SyncAlways says that the writer shows no record behind Mark, so a follower must not.
	SyncAlways bool
	// Failed says that a sync failed, so no flush proves that a record behind Mark is durable.
	Failed bool
}

const (
	flagSealed = 1 << iota
	flagClean
	flagSyncAlways
	flagFailed
	manifestFlags = flagSealed | flagClean | flagSyncAlways | flagFailed
)

// Put encodes the manifest.
func (m *Manifest) Put(b *[ManifestSize]byte) {
	m.Mark.put(b[:])
	le.PutUint64(b[48:], m.Epoch)
	le.PutUint64(b[56:], m.FirstFile)
	le.PutUint64(b[64:], m.Front)
	le.PutUint64(b[72:], m.Truncations)
	le.PutUint64(b[80:], m.TruncatedAt)
	le.PutUint64(b[88:], flagIf(m.Sealed, flagSealed)|flagIf(m.Clean, flagClean)|flagIf(m.SyncAlways, flagSyncAlways)|flagIf(m.Failed, flagFailed))
	le.PutUint64(b[96:], m.Witness)
}

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

// ParseManifest decodes a cell's value, and reports whether any store could have it.
func ParseManifest(b []byte) (Manifest, bool) {
	if len(b) != ManifestSize {
		return Manifest{}, false
	}
	mark, isSane := parseExtent(b)
	flags := le.Uint64(b[88:])
	m := Manifest{
		Mark:        mark,
		Epoch:       le.Uint64(b[48:]),
		FirstFile:   le.Uint64(b[56:]),
		Front:       le.Uint64(b[64:]),
		Truncations: le.Uint64(b[72:]),
		TruncatedAt: le.Uint64(b[80:]),
		Witness:     le.Uint64(b[96:]),
		Sealed:      flags&flagSealed != 0,
		Clean:       flags&flagClean != 0,
		SyncAlways:  flags&flagSyncAlways != 0,
		Failed:      flags&flagFailed != 0,
	}
	hasFile := m.FirstFile <= mark.ID
	isEmpty := m.FirstFile == mark.ID+1 && m.Sealed && m.Front >= mark.Next
	return m, isSane && flags&^manifestFlags == 0 && m.Front > 0 && m.FirstFile > 0 && (hasFile || isEmpty)
}
