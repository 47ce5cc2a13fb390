// Command twophase moves money between two banks, each a journal of its own, with a two-phase commit.
// Kill it at any point: the next run finishes or undoes the transfer, and no money is made or lost.
//
//	go run ./examples/twophase -die prepared /tmp/banks
//	go run ./examples/twophase /tmp/banks
//
// It needs no coordinator's log, because it keeps to an order. The first bank prepares first and
// commits first, so a transfer that the second has prepared is one that both have agreed to.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

const (
	account = 1 // the id of each bank's one record
	opening = 100
)

func main() {
	log.SetFlags(0)
	die := flag.String("die", "", "kill the process at this `point`: half-prepared, prepared or half-committed")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: twophase [-die point] DIR")
	}
	if err := run(flag.Arg(0), *die, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(dir, die string, out io.Writer) error {
	var banks [2]*txjournal.Journal
	for i, name := range []string{"first", "second"} {
		bank, err := txjournal.Open(filepath.Join(dir, name), txjournal.Options{})
		if err != nil {
			return err
		}
		defer bank.Close()
		banks[i] = bank
	}
	if err := settle(banks, out); err != nil {
		return err
	}
	err := transfer(banks, 10, func(point string) {
		if point == die {
			self, _ := os.FindProcess(os.Getpid()) // This process exists.
			_ = self.Kill()
			select {}
		}
	})
	first, firstErr := balance(banks[0])
	second, secondErr := balance(banks[1])
	if err := errors.Join(err, firstErr, secondErr); err != nil {
		return err
	}
	fmt.Fprintf(out, "moved 10: the banks hold %d and %d\n", first, second)
	return nil
}

// transfer moves an amount from the first bank to the second. After an error, settle decides it.
func transfer(banks [2]*txjournal.Journal, amount int, reached func(point string)) error {
	debit, err := prepare(banks[0], -amount)
	if err != nil {
		return err
	}
	reached("half-prepared")
	credit, err := prepare(banks[1], amount)
	if err != nil {
		return err
	}
	reached("prepared")
	if err := debit.Commit(); err != nil {
		return err
	}
	reached("half-committed")
	return credit.Commit()
}

func prepare(bank *txjournal.Journal, change int) (*txjournal.Prepared, error) {
	before, err := balance(bank)
	if err != nil {
		return nil, err
	}
	tx := bank.Begin()
	defer tx.Rollback()
	if err := tx.Put(account, []byte(strconv.Itoa(before+change))); err != nil {
		return nil, err
	}
	return tx.Prepare(fmt.Appendf(nil, "%+d", change))
}

// settle decides the transfer that the last run left prepared, if there is one.
func settle(banks [2]*txjournal.Journal, out io.Writer) error {
	agreed := len(banks[1].Prepared()) > 0
	for _, p := range append(banks[0].Prepared(), banks[1].Prepared()...) {
		verb, decide := "aborted", p.Abort
		if agreed {
			verb, decide = "committed", p.Commit
		}
		if err := decide(); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s %s from the last run\n", verb, p.Data())
	}
	return nil
}

func balance(bank *txjournal.Journal) (int, error) {
	r, err := bank.Get(account)
	if errors.Is(err, segment.ErrNotFound) {
		return opening, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(r.Data))
}
