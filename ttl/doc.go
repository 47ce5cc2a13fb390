// Package ttl keeps records that expire.
//
// A [Store] holds keys with a time to live, durably, and tells watchers of each change. A [Node] is
// a key that lives for as long as its owner runs, which is what a service registry is made of. It
// works on any [Backend]: a Store in one process, or etcd across machines.
//
// docs/ttl.md has the rules and the record format.
package ttl
