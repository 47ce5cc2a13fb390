package compact

// A File is a ledger's account of one file.
type File struct {
	ID    uint64
	Bytes int64 // all that was written to it
	Live  int64 // the part that the store still needs
}

// A Ledger counts the live bytes in each of a store's files, which are numbered without gaps.
// The zero value is empty. It is not safe for concurrent use.
type Ledger struct {
	files               []account
	bytes, live, upkeep int64
}

type account struct {
	File
	upkeep int64
}

// Add counts bytes that were written to the newest file, or to one after it, as live.
func (l *Ledger) Add(file uint64, bytes int64) {
	if len(l.files) == 0 {
		l.files = append(l.files, account{File: File{ID: file}})
	}
	for id := l.newest().ID + 1; id <= file; id++ {
		l.files = append(l.files, account{File: File{ID: id}})
	}
	f := &l.files[len(l.files)-1]
	f.Bytes += bytes
	f.Live += bytes
	l.bytes += bytes
	l.live += bytes
}

// Release counts live bytes of a file as dead.
func (l *Ledger) Release(file uint64, bytes int64) {
	if f := l.find(file); f != nil {
		f.Live -= bytes
		l.live -= bytes
	}
}

// Upkeep says of dead bytes in a file that compaction wrote them beside its copies, and will write
// them again with the next. To compact for their sake would never end.
func (l *Ledger) Upkeep(file uint64, bytes int64) {
	if f := l.find(file); f != nil {
		f.upkeep += bytes
		l.upkeep += bytes
	}
}

// DropBefore forgets the files before the given one.
func (l *Ledger) DropBefore(file uint64) {
	for len(l.files) > 0 && l.files[0].ID < file {
		l.bytes -= l.files[0].Bytes
		l.live -= l.files[0].Live
		l.upkeep -= l.files[0].upkeep
		l.files = l.files[1:]
	}
}

// Live returns the live bytes in a file.
func (l *Ledger) Live(file uint64) int64 {
	if f := l.find(file); f != nil {
		return f.Live
	}
	return 0
}

// Totals returns the live and the dead bytes of all files together.
func (l *Ledger) Totals() (live, dead int64) { return l.live, l.bytes - l.live }

// gain is Totals with only the dead bytes that compaction gets rid of.
func (l *Ledger) gain() (live, garbage int64) { return l.live, l.bytes - l.live - l.upkeep }

// Files returns the accounts of all files, oldest first.
func (l *Ledger) Files() (files []File) {
	for _, f := range l.files {
		files = append(files, f.File)
	}
	return files
}

// Reserve returns what a store must set aside to get out of a full disk: room to copy the file with
// the most live bytes, and room for the deletes of the given number of records. Past
// a quarter of the live bytes, deletes have made enough garbage for compaction to pay for more.
func (l *Ledger) Reserve(records int) (step, deletes int64) {
	const perDelete, least = 64, 16 << 10
	for _, f := range l.files {
		step = max(step, min(f.Bytes, 2*f.Live)) // Copies bring their upkeep along.
	}
	return step, least + min(perDelete*int64(records), l.live/4)
}

func (l *Ledger) find(file uint64) *account {
	if len(l.files) == 0 || file-l.files[0].ID >= uint64(len(l.files)) {
		return nil
	}
	return &l.files[file-l.files[0].ID]
}

// newest needs a file.
func (l *Ledger) newest() File { return l.files[len(l.files)-1].File }

// firstNeeded returns the oldest file that has live bytes or is the newest. It needs a file.
func (l *Ledger) firstNeeded() uint64 {
	for _, f := range l.files {
		if f.Live > 0 {
			return f.ID
		}
	}
	return l.newest().ID
}
