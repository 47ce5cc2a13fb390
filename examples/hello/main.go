// Hello adds an item to a durable queue in the folder "jobs", and takes it out again.
package main

import (
	"fmt"
	"log"

	"github.com/shale/shale/mmapqueue"
)

func main() {
	queue, err := mmapqueue.Open("jobs", mmapqueue.Options{})
	check(err)
	defer queue.Close()

	_, err = queue.Add([]byte("send invoice 42")) // On return, it survives a power cut.
	check(err)

	item, err := queue.Peek()
	check(err)
	fmt.Printf("%s\n", item.Data)
	check(queue.Remove(item.Seq)) // Until then, a crash delivers it again.
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
