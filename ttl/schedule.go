package ttl

// A schedule is a heap of the items that have a ttl, by when each must next be looked at. That time
// is never after the item's deadline, but may be before it: a touch leaves the heap alone, and so
// costs the same however many items there are.
type schedule []appointment

type appointment struct {
	at   instant
	item *item
}

// With four children for each parent, a step down reads one or two cache lines.
const fanOut = 4

// next returns the earliest time to look at an item.
func (s schedule) next() instant {
	if len(s) == 0 {
		return never
	}
	return s[0].at
}

// setDeadline gives the item a new deadline, which may be never.
func (s *schedule) setDeadline(it *item, deadline instant) {
	was := it.deadline
	it.deadline = deadline
	switch {
	case was == never && deadline != never:
		*s = append(*s, appointment{})
		s.place(len(*s)-1, appointment{deadline, it})
	case was != never && deadline == never:
		last := len(*s) - 1
		moved := (*s)[last]
		(*s)[last] = appointment{}
		*s = shrunk((*s)[:last])
		if moved.item != it {
			s.place(int(it.slot), moved)
		}
	case deadline < was && deadline < (*s)[it.slot].at:
		s.place(int(it.slot), appointment{deadline, it})
	}
}

// postpone moves the first appointment to its item's deadline.
func (s schedule) postpone() { s.place(0, appointment{s[0].item.deadline, s[0].item}) }

// place fills the hole at i with a, and moves it up or down to where it belongs.
func (s schedule) place(i int, a appointment) {
	for i > 0 && a.at < s[(i-1)/fanOut].at {
		parent := (i - 1) / fanOut
		s.put(i, s[parent])
		i = parent
	}
	for first := i*fanOut + 1; first < len(s); first = i*fanOut + 1 {
		least := first
		for c := first + 1; c < min(first+fanOut, len(s)); c++ {
			if s[c].at < s[least].at {
				least = c
			}
		}
		if a.at <= s[least].at {
			break
		}
		s.put(i, s[least])
		i = least
	}
	s.put(i, a)
}

func (s schedule) put(i int, a appointment) {
	s[i] = a
	a.item.slot = int32(i)
}
