// What the workloads share. A failed check is a panic.

package main

import "sync"

func check(ok bool) {
	if !ok {
		panic("wrong result")
	}
}

func try(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	try(err)
	return value
}

// start runs work in so many goroutines.
func start(tasks int, work func(index int)) *sync.WaitGroup {
	group := new(sync.WaitGroup)
	group.Add(tasks)
	for index := range tasks {
		go func() {
			work(index)
			group.Done()
		}()
	}
	return group
}

func sum[T int | float64](values []T) (total T) {
	for _, value := range values {
		total += value
	}
	return total
}

func sumBelow(count int) int { return count * (count - 1) / 2 }

// burn is xorshift. It is not inlined, so that it runs even where the result is unused.
//
//go:noinline
func burn(steps int) uint64 {
	state := uint64(1)
	for range steps {
		state ^= state << 13
		state ^= state >> 7
		state ^= state << 17
	}
	return state
}
