// TCP. Keep-alive probes are off, as in Rust: setting them costs system calls on each connection.

package main

import (
	"bytes"
	"context"
	"io"
	"net"
)

const (
	endOfRequest = "\r\n\r\n"
	response     = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!"
)

func listen() net.Listener {
	config := net.ListenConfig{KeepAlive: -1}
	// Go would otherwise listen with Multipath TCP, which the others do not pay for.
	config.SetMultipathTCP(false)
	return must(config.Listen(context.Background(), "tcp4", "127.0.0.1:0"))
}

func dial(listener net.Listener) net.Conn {
	dialer := net.Dialer{KeepAlive: -1}
	return must(dialer.Dial("tcp4", listener.Addr().String()))
}

// announce tells the harness where the server listens.
func announce(listener net.Listener) {
	publish(report{"port": {Value: float64(listener.Addr().(*net.TCPAddr).Port)}})
}

func serve(job) report {
	listener := listen()
	announce(listener)
	for {
		go converse(must(listener.Accept()))
	}
}

// converse speaks as much HTTP as src/runtimes/http.rs. net/http would do far more work.
func converse(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 1024)
	var output []byte
	matched := 0
	for {
		length, err := conn.Read(buffer)
		if err != nil {
			return
		}
		output = output[:0]
		for _, next := range buffer[:length] {
			if next != endOfRequest[matched] {
				matched = 0
			} else if matched++; matched == len(endOfRequest) {
				matched = 0
				output = append(output, response...)
			}
		}
		if _, err := conn.Write(output); err != nil {
			return
		}
	}
}

func accept(j job) report {
	listener := listen()
	watch := startWatch()
	clients := start(j.Tasks, func(int) {
		buffer := make([]byte, 1)
		for range j.share() {
			conn := dial(listener)
			_, err := conn.Read(buffer)
			check(err == io.EOF)
			try(conn.Close())
		}
	})
	for range j.Count {
		try(must(listener.Accept()).Close())
	}
	clients.Wait()
	return watch.report(j.Count)
}

func bulk(j job) report {
	listener := listen()
	watch := startWatch()
	go func() {
		conn, chunk := dial(listener), bytes.Repeat([]byte{1}, j.Capacity)
		for range j.Count {
			must(conn.Write(chunk))
		}
		try(conn.Close())
	}()
	conn, buffer, received := must(listener.Accept()), make([]byte, j.Capacity), 0
	for {
		length, err := conn.Read(buffer)
		if err == io.EOF {
			break
		}
		received += must(length, err)
	}
	check(received == j.Count*j.Capacity)
	return watch.report(j.Count)
}
