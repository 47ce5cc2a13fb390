package prom_test

import (
	"fmt"
	"log"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shale/shale/contrib/prom"
	"github.com/shale/shale/mmapqueue"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleQueue() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	q, err := mmapqueue.Open(dir, mmapqueue.Options{})
	check(err)
	defer q.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.Queue("events", q))

	_, err = q.Add([]byte("signed up"))
	check(err)
	families, err := registry.Gather()
	check(err)
	fmt.Println(families[0].GetName(), families[0].GetMetric()[0].GetCounter().GetValue())
	// Output: shale_queue_added_items_total 1
}
