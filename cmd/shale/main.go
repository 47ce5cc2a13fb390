// Shale adds to, takes from, inspects and mends the stores of the shale storage engine.
// Run "shale --help" for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/shale/shale/internal/command"
)

func main() {
	signal.Ignore(syscall.SIGPIPE) // A closed pipe is then an error, after which the store is closed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(command.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
