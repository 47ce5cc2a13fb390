package format

// StepOffset is where a cursor's steps lie. It moves far more often than it is flushed, and in between one
// aligned word in the free part of its cell's first slot says how far it has gone past the cell's number:
//
//	0       4
//	| steps | check |
//
// The check binds the word to that number, the cell's generation and the note's tag. A word that is
// torn, rotten or left over therefore counts as no steps, and items come again instead of being skipped.
const StepOffset = SlotSize - 8

// A Base is the value of a cursor's cell, from which steps count.
type Base struct{ Tag, Generation, Number uint64 }

// Word returns the word that stands for so many steps.
func (b *Base) Word(steps uint32) uint64 {
	return uint64(steps) | uint64(headerCheck(b.Number, steps, int(b.Generation), b.Tag))<<32
}

// Steps returns the steps that a word stands for.
func (b *Base) Steps(word uint64) uint32 {
	if word != b.Word(uint32(word)) {
		return 0
	}
	return uint32(word)
}
