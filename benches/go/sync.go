// Channels, locks, scopes and timeouts.

package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

func startEcho(capacity int) (chan<- int, <-chan int) {
	ping, pong := make(chan int, capacity), make(chan int, capacity)
	go func() {
		for ball := range ping {
			pong <- ball
		}
	}()
	return ping, pong
}

func pingPong(j job) report {
	watch := startWatch()
	ping, pong := startEcho(j.Capacity)
	for ball := range j.Count {
		ping <- ball
		check(<-pong == ball)
	}
	return watch.report(j.Count)
}

// timeout reuses one timer, which costs less than time.After or a context.
func timeout(j job) report {
	watch := startWatch()
	ping, pong := startEcho(j.Capacity)
	timer := time.NewTimer(j.Pause.get())
	for ball := range j.Count {
		ping <- ball
		timer.Reset(j.Pause.get())
		select {
		case reply := <-pong:
			check(reply == ball)
		case <-timer.C:
			panic("timed out")
		}
	}
	return watch.report(j.Count)
}

func sendShare(channel chan<- int, j job) {
	for message := range j.share() {
		channel <- message
	}
}

func mpmc(j job) report {
	channel := make(chan int, j.Capacity)
	totals := make([]int, j.Tasks)
	watch := startWatch()
	senders := start(j.Tasks, func(int) { sendShare(channel, j) })
	receivers := start(j.Tasks, func(index int) {
		total := 0
		for range j.share() {
			total += <-channel
		}
		totals[index] = total
	})
	senders.Wait()
	receivers.Wait()
	check(sum(totals) == j.Tasks*sumBelow(j.share()))
	return watch.report(j.Count)
}

func selects(j job) report {
	var channels [4]chan int
	for index := range channels {
		channels[index] = make(chan int, j.Capacity)
	}
	watch := startWatch()
	senders := start(j.Tasks, func(index int) { sendShare(channels[index], j) })
	total := 0
	for range j.Count {
		var message int
		select {
		case message = <-channels[0]:
		case message = <-channels[1]:
		case message = <-channels[2]:
		case message = <-channels[3]:
		}
		total += message
	}
	senders.Wait()
	check(total == j.Tasks*sumBelow(j.share()))
	return watch.report(j.Count)
}

// unbounded stands in for the channel that Go lacks: a locked slice that the receiver swaps out.
func unbounded(j job) report {
	var lock sync.Mutex
	var queue, batch []int
	filled := sync.NewCond(&lock)
	watch := startWatch()
	senders := start(j.Tasks, func(int) {
		for message := range j.share() {
			lock.Lock()
			queue = append(queue, message)
			lock.Unlock()
			filled.Signal()
		}
	})
	total := 0
	for received := 0; received < j.Count; received += len(batch) {
		lock.Lock()
		for len(queue) == 0 {
			filled.Wait()
		}
		queue, batch = batch[:0], queue
		lock.Unlock()
		total += sum(batch)
	}
	senders.Wait()
	check(total == j.Tasks*sumBelow(j.share()))
	return watch.report(j.Count)
}

func mutex(j job) report {
	var counter struct {
		sync.Mutex
		value int
	}
	watch := startWatch()
	start(j.Tasks, func(int) {
		for range j.share() {
			counter.Lock()
			counter.value++
			counter.Unlock()
		}
	}).Wait()
	check(counter.value == j.Count)
	return watch.report(j.Count)
}

func rwLock(j job) report {
	var counter struct {
		sync.RWMutex
		value int
	}
	watch := startWatch()
	start(j.Tasks, func(int) {
		for turn := range j.share() {
			if turn%10 == 0 {
				counter.Lock()
				counter.value++
				counter.Unlock()
			} else {
				counter.RLock()
				check(counter.value > turn/10)
				counter.RUnlock()
			}
		}
	}).Wait()
	check(counter.value == j.Tasks*((j.share()+9)/10))
	return watch.report(j.Count)
}

func semaphore(j job) report {
	permits := make(chan struct{}, j.Capacity)
	var holders atomic.Int64
	watch := startWatch()
	start(j.Tasks, func(int) {
		for range j.share() {
			permits <- struct{}{}
			check(holders.Add(1) <= int64(j.Capacity))
			runtime.Gosched()
			holders.Add(-1)
			<-permits
		}
	}).Wait()
	return watch.report(j.Count)
}

func scope(j job) report {
	slots := make([]int, j.Tasks)
	increment := func(index int) { slots[index]++ }
	watch := startWatch()
	for range j.share() {
		start(j.Tasks, increment).Wait()
	}
	check(sum(slots) == j.Count)
	return watch.report(j.Count)
}
