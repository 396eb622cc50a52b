// Spawning, sleeping and hand-off.

package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func spawn(j job) report {
	results := make([]int, j.Tasks)
	watch := startWatch()
	for range j.share() {
		clear(results)
		start(j.Tasks, func(index int) { results[index] = index }).Wait()
		check(sum(results) == sumBelow(j.Tasks))
	}
	return watch.report(j.Count)
}

func skynet(j job) report {
	watch := startWatch()
	check(node(0, j.Count) == sumBelow(j.Count))
	return watch.report(j.Count)
}

// node gathers its children's sums in an array, which costs less than the customary channel.
func node(first, end int) int {
	if end-first == 1 {
		return first
	}
	var sums [10]int
	step := (end - first + 9) / 10
	start((end-first+step-1)/step, func(index int) {
		from := first + index*step
		sums[index] = node(from, min(end, from+step))
	}).Wait()
	return sum(sums[:])
}

func yields(j job) report {
	results := make([]int, j.Tasks)
	watch := startWatch()
	start(j.Tasks, func(index int) {
		for range j.share() {
			runtime.Gosched()
		}
		results[index] = index
	}).Wait()
	check(sum(results) == sumBelow(j.Tasks))
	return watch.report(j.Count)
}

func sleep(j job) report {
	watch := startWatch()
	late := sleepWhile(j.Pause.get(), func(done int) bool { return done < j.Count })
	return late.report(watch.per(j.Count))
}

func hog(j job) report {
	watch := startWatch()
	end := time.Now().Add(j.Pause.get() * time.Duration(j.Count))
	spinning := func(int) bool { return time.Until(end) > 0 }
	spinners := start(j.Tasks*j.Processors, func(index int) {
		for spinning(index) {
			burn(1000)
		}
	})
	late := sleepWhile(j.Pause.get(), spinning)
	spinners.Wait()
	return late.report(watch.per(1))
}

// getppid goes through Syscall, because syscall.Getppid does not tell the scheduler.
func getppid(j job) report {
	parent := uintptr(syscall.Getppid())
	watch := startWatch()
	for range j.Count {
		result, _, _ := syscall.Syscall(syscall.SYS_GETPPID, 0, 0, 0)
		check(result == parent)
	}
	return watch.report(j.Count)
}

func nanosleep(j job) report {
	watch := startWatch()
	start(j.Count, func(int) {
		left := syscall.NsecToTimespec(int64(j.Pause.get()))
		for syscall.Nanosleep(&left, &left) == syscall.EINTR {
		}
	}).Wait()
	excess := watch.per(1)
	excess.Value -= float64(j.Pause.get())
	check(excess.Value >= 0)
	return report{"excess": excess}
}

func park(j job) report {
	first, size, sleepers := wave(j)
	sleepers.Wait()
	second, _, _ := wave(j)
	return report{"time": first, "memory": size, "second wave": second}
}

func wave(j job) (elapsed, size figure, sleepers *sync.WaitGroup) {
	var arrived atomic.Int64
	var complete, released atomic.Bool
	before := memory()
	watch := startWatch()
	sleepers = start(j.Count, func(int) {
		if arrived.Add(1) == int64(j.Count) {
			elapsed = watch.per(j.Count)
			size.Value = (memory() - before) / float64(j.Count)
			complete.Store(true)
		}
		for !released.Load() {
			time.Sleep(j.Pause.get())
		}
	})
	for !complete.Load() {
		time.Sleep(5 * time.Millisecond)
	}
	released.Store(true)
	return elapsed, size, sleepers
}

func cpuBound(j job) report {
	expected := burn(j.Count)
	var finished atomic.Int64
	watch := startWatch()
	burners := start(j.Tasks, func(int) {
		check(burn(j.Count) == expected)
		finished.Add(1)
	})
	late := sleepWhile(j.Pause.get(), func(int) bool { return finished.Load() < int64(j.Tasks) })
	burners.Wait()
	return late.report(watch.per(1))
}
