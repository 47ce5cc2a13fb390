package txjournal_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/shale/shale/txjournal"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	j, err := txjournal.Open(dir, txjournal.Options{})
	check(err)
	defer j.Close()

	check(j.Put(1, []byte("cart")))

	tx := j.Begin()
	defer tx.Rollback()
	check(errors.Join(tx.Delete(1), tx.Put(2, []byte("order")), tx.Commit()))
	check(j.Update(2, []byte("paid")))

	for r, err := range j.Records() {
		check(err)
		fmt.Printf("%d: %s %s\n", r.ID, r.Data, r.Updates)
	}
	// Output: 2: order [paid]
}

func ExampleTx_Prepare() {
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	j, err := txjournal.Open(dir, txjournal.Options{})
	check(err)

	tx := j.Begin()
	check(tx.Put(1, []byte("order")))
	_, err = tx.Prepare([]byte("xid-42"))
	check(errors.Join(err, j.Close()))

	// After a restart, the transaction still waits for its coordinator.
	j, err = txjournal.Open(dir, txjournal.Options{})
	check(err)
	defer j.Close()
	for _, p := range j.Prepared() {
		for op, err := range p.Ops() {
			check(err)
			fmt.Printf("%s would %v %d\n", p.Data(), op.Kind, op.ID)
		}
		check(p.Commit())
	}
	fmt.Println(j.Len(), "record")
	// Output:
	// xid-42 would put 1
	// 1 record
}
