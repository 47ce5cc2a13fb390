package mmapqueue

// An ID is a queue's place in a [Group].
type ID struct {
	Node   string
	Number int // from 0
}
