// Command admission is an HTTP server that admits requests by their cost, so that a few large ones
// cannot keep the small ones waiting.
//
//	go run ./examples/admission
//	curl 'localhost:8080/query?rows=5000' & curl 'localhost:8080/query?rows=5000' &
//	curl 'localhost:8080/query?rows=10'
//	curl localhost:8080/stats
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/shale/shale/lease"
)

var options = lease.Options{
	Memory:  1 << 30,
	Reserve: 0.25,
	Pools: []lease.Pool{
		{Name: "small", Slots: 4},
		{Name: "large", Slots: 1, MinCost: 1000, Weight: 8},
	},
	Timeout:    10 * time.Second,
	MaxWaiters: 100,
}

func main() {
	addr := flag.String("addr", "localhost:8080", "the `address` to listen on")
	flag.Parse()
	queue, err := lease.New(options)
	if err != nil {
		log.Fatal(err)
	}
	log.Println("listening on", *addr)
	server := &http.Server{Addr: *addr, Handler: routes(queue), ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func routes(queue *lease.Queue) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /query", func(w http.ResponseWriter, r *http.Request) { query(w, r, queue) })
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(queue.Stats()); err != nil {
			log.Println(err)
		}
	})
	return mux
}

// query stands for a scan that takes a millisecond for each row.
func query(w http.ResponseWriter, r *http.Request, queue *lease.Queue) {
	rows, err := strconv.ParseUint(r.FormValue("rows"), 10, 16)
	if err != nil {
		http.Error(w, "rows must be a number from 0 to 65535", http.StatusBadRequest)
		return
	}

	// With the request's context, a client that hangs up leaves the line.
	slot, err := queue.Enqueue(r.Context(), r.RemoteAddr, float64(rows))
	if err != nil {
		status := http.StatusServiceUnavailable
		if errors.Is(err, lease.ErrFull) {
			status = http.StatusTooManyRequests
		}
		http.Error(w, err.Error(), status)
		return
	}
	defer func() {
		if err := slot.Release(); err != nil {
			log.Println(err)
		}
	}()

	select {
	case <-time.After(time.Duration(rows) * time.Millisecond):
		fmt.Fprintf(w, "scanned %d rows in the %s pool, with %d MiB\n", rows, slot.Pool(), slot.Memory()>>20)
	case <-r.Context().Done():
	}
}
