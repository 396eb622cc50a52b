// Takes one sample of one workload on Go. The harness passes the job as JSON, and sets GOMAXPROCS.
package main

import (
	"encoding/json"
	"os"
	"time"
)

// job mirrors Job in src/job.rs, which describes the fields.
type job struct {
	Workload               string
	Processors             int
	Count, Tasks, Capacity int
	Steps                  int
	Probes                 probes
	Pause, Linger          duration
}

func (j job) share() int { return j.Count / j.Tasks }

// duration is how serde writes Rust's Duration.
type duration struct{ Secs, Nanos time.Duration }

func (d duration) get() time.Duration { return d.Secs*time.Second + d.Nanos }

var workloads = map[string]func(job) report{
	"spawn":       spawn,
	"pingpong":    pingPong,
	"mpmc":        mpmc,
	"mutex":       mutex,
	"skynet":      skynet,
	"yield":       yields,
	"readfile":    readFile,
	"sleep":       sleep,
	"hog":         hog,
	"syscall":     getppid,
	"nanosleep":   nanosleep,
	"unannounced": nanosleep, // Go announces every system call by itself.
	"http":        serve,
	"park":        park,
	"conns":       serve,
	"select":      selects,
	"rendezvous":  pingPong,
	"unbounded":   unbounded,
	"rwlock":      rwLock,
	"semaphore":   semaphore,
	"scope":       scope,
	"timeout":     timeout,
	"accept":      accept,
	"bulk":        bulk,
	"udp":         udp,
	"largefile":   largeFile,
	"process":     process,
	"latency":     serve,
	"cpubound":    cpuBound,
	"tree":        tree,
	"woken":       woken,
	"fresh":       fresh,
	"endless":     endless,
	"yielders":    yielders,
	"pipeline1":   pipeline,
	"pipeline16":  pipeline,
	"pipeline128": pipeline,
}

func main() {
	var j job
	try(json.Unmarshal([]byte(os.Args[1]), &j))
	var result report
	if workload, ok := workloads[j.Workload]; ok {
		result = workload(j)
	}
	publish(result)
	time.Sleep(j.Linger.get())
}
