package main

func Example() {
	main()
	// Output:
	// at the start: [10.0.0.1:80]
	// second created: [10.0.0.1:80 10.0.0.2:80]
	// second changed: [10.0.0.1:80 10.0.0.2:8080]
	// first expired: [10.0.0.2:8080]
	// second deleted: []
}
