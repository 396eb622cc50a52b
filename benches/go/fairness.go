// Loads that can starve other goroutines, and the pipeline.

package main

import (
	"math"
	"math/bits"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

// probes mirrors Probes in src/measure/probes.rs, which describes the fields.
type probes struct {
	Count, Steps                  int
	WarmUp                        duration `json:"warm_up"`
	Delay, Interval, Limit, Sleep duration
}

func (p probes) span() time.Duration {
	return p.Delay.get() + p.Interval.get()*time.Duration(p.Count)
}

// run starts the load, and reports on the waits that the probes return. Go has no thread outside its
// scheduler, so a timer starts each probe, and all are set before the load can delay the setting.
func (p probes) run(name string, load func(), probe func(due time.Time) time.Duration) report {
	limit, first := p.Limit.get(), time.Now().Add(p.Delay.get())
	waits, finished := make([]atomic.Int64, p.Count), make(chan struct{})
	var count atomic.Int64
	for index := range waits {
		waits[index].Store(int64(limit))
		due := first.Add(p.Interval.get() * time.Duration(index))
		time.AfterFunc(time.Until(due), func() {
			wait := probe(due)
			check(wait >= 0)
			if time.Since(due) < limit {
				waits[index].Store(int64(wait))
			}
			if count.Add(1) == int64(p.Count) {
				close(finished)
			}
		})
	}
	expired := time.After(p.span() + limit)
	go load()
	select {
	case <-finished:
	case <-expired:
	}
	values := make(lateness, p.Count)
	for index := range waits {
		values[index] = float64(waits[index].Load())
	}
	figures := values.report(figure{})
	return report{"median " + name: figures["median lateness"], "worst " + name: figures["worst lateness"]}
}

// startEchoServer starts the harness's schedule by publishing the port, so the load must start next.
func startEchoServer(j job) {
	listener := listen()
	go func() {
		for {
			go echoByte(must(listener.Accept()))
		}
	}()
	time.Sleep(j.Probes.WarmUp.get())
	announce(listener)
}

func echoByte(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 1)
	if _, err := conn.Read(buffer); err == nil {
		conn.Write(buffer) // This fails only if the probe has given up.
	}
}

// startTree bounds the tree's memory as Tree in src/runtimes/work.rs does.
func startTree(j job) {
	const parentBytes = 6000
	maxParents, steps := int64(j.Capacity/parentBytes), j.Steps
	var parents atomic.Int64
	var node func(height int)
	node = func(height int) {
		if height == 0 || parents.Load() >= maxParents {
			burn(steps)
			return
		}
		parents.Add(1)
		start(2, func(int) { node(height - 1) }).Wait()
		parents.Add(-1)
	}
	go func() {
		for {
			node(bits.Len(uint(j.Count)) - 1)
		}
	}()
}

func tree(j job) report {
	startEchoServer(j)
	startTree(j)
	time.Sleep(j.Probes.span())
	return report{}
}

func woken(j job) report {
	startEchoServer(j)
	load := func() {
		start(j.Count, func(int) {
			time.Sleep(j.Pause.get())
			burn(j.Steps)
		})
	}
	return j.Probes.run("lateness", load, func(time.Time) time.Duration {
		due := time.Now().Add(j.Probes.Sleep.get())
		time.Sleep(j.Probes.Sleep.get())
		return time.Since(due)
	})
}

func fresh(j job) report {
	startEchoServer(j)
	go func() {
		for range j.Count {
			go burn(j.Steps)
		}
	}()
	time.Sleep(j.Probes.span())
	return report{}
}

func endless(j job) report {
	load := func() { start(j.Tasks*j.Processors, func(int) { burn(math.MaxInt) }) }
	return j.Probes.run("request", load, func(due time.Time) time.Duration {
		burn(j.Probes.Steps)
		return time.Since(due)
	})
}

// turns mirrors Turns in src/measure/turns.rs.
type turns struct {
	latest, longestGap atomic.Int64
	_                  [112]byte
}

func (t *turns) longestGapAt(now int64) int64 { return max(now-t.latest.Load(), t.longestGap.Load()) }

func yielders(j job) report {
	all, begin := make([]turns, j.Tasks), time.Now().Add(j.Probes.WarmUp.get())
	elapsed := func() int64 { return max(0, int64(time.Since(begin))) }
	start(j.Tasks, func(index int) {
		for own := &all[index]; ; runtime.Gosched() {
			now := elapsed()
			own.longestGap.Store(own.longestGapAt(now))
			own.latest.Store(now)
		}
	})
	time.Sleep(j.Probes.WarmUp.get())
	startTree(j)
	time.Sleep(j.Probes.span())
	var longest int64
	for index := range all {
		longest = max(longest, all[index].longestGapAt(elapsed()))
	}
	return report{"longest gap": {Value: float64(min(longest, int64(j.Probes.Limit.get())))}}
}

// pipeline's first stage makes the items, and this goroutine is the last.
func pipeline(j job) report {
	stage := func(item int) int { return item + int(uint8(burn(j.Steps))) }
	watch := startWatch()
	first := make(chan int, j.Capacity)
	go func() {
		for item := range j.Count {
			first <- stage(item)
		}
		close(first)
	}()
	items := first
	for range j.Tasks - 2 {
		input, output := items, make(chan int, j.Capacity)
		go func() {
			for item := range input {
				output <- stage(item)
			}
			close(output)
		}()
		items = output
	}
	total := 0
	for item := range items {
		total += stage(item)
	}
	check(total == sumBelow(j.Count)+j.Count*j.Tasks*stage(0))
	return watch.report(j.Count)
}
