// Package promises holds the tests that put the log and the queue through all that package
// crashtest can do to a store. docs/testing.md says which test checks which promise.
package promises
