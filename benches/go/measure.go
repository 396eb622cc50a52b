// Measuring, as src/measure does it.

package main

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type figure struct {
	Value float64  `json:"value"`
	CPU   *float64 `json:"cpu"`
}

type report map[string]figure

func publish(r report) { try(json.NewEncoder(os.Stdout).Encode(r)) }

type stopwatch struct {
	cpu  int64
	wall time.Time
}

func startWatch() stopwatch { return stopwatch{cpuTime(), time.Now()} }

func (w stopwatch) per(operations int) figure {
	wall := float64(time.Since(w.wall)) / float64(operations)
	cpu := float64(cpuTime()-w.cpu) / float64(operations)
	return figure{wall, &cpu}
}

func (w stopwatch) report(operations int) report { return report{"time": w.per(operations)} }

func cpuTime() int64 {
	var usage syscall.Rusage
	try(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// memory is the resident bytes, with the page tables.
func memory() (bytes float64) {
	words := strings.Fields(string(must(os.ReadFile("/proc/self/status"))))
	for _, field := range []string{"VmRSS:", "VmPTE:"} {
		bytes += 1024 * must(strconv.ParseFloat(words[slices.Index(words, field)+1], 64))
	}
	return bytes
}

type lateness []float64

// sleepWhile sleeps for as long as again says, and at least once.
func sleepWhile(pause time.Duration, again func(done int) bool) (l lateness) {
	for len(l) == 0 || again(len(l)) {
		due := time.Now().Add(pause)
		time.Sleep(pause)
		late := time.Since(due)
		check(late >= 0)
		l = append(l, float64(late))
	}
	return l
}

func (l lateness) report(elapsed figure) report {
	slices.Sort(l)
	n := len(l)
	return report{
		"time":            elapsed,
		"median lateness": {(l[(n-1)/2] + l[n/2]) / 2, elapsed.CPU},
		"mean lateness":   {sum(l) / float64(n), elapsed.CPU},
		"worst lateness":  {l[n-1], elapsed.CPU},
	}
}
