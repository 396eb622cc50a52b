// Files, UDP and child processes.

package main

import (
	"bytes"
	"io"
	"net"
	"os"
	"os/exec"
)

func tempFile() *os.File { return must(os.CreateTemp("", "greenroom-benches")) }

func readFile(j job) report {
	file, contents := tempFile(), bytes.Repeat([]byte{1}, j.Capacity)
	defer os.Remove(file.Name())
	must(file.Write(contents))
	watch := startWatch()
	for range j.Count {
		check(bytes.Equal(must(os.ReadFile(file.Name())), contents))
	}
	return watch.report(j.Count)
}

func largeFile(j job) report {
	writer, chunk := tempFile(), make([]byte, j.Capacity)
	defer os.Remove(writer.Name())
	watch := startWatch()
	for index := range j.Count {
		chunk[0] = byte(index)
		must(writer.Write(chunk))
	}
	write := watch.per(j.Count)

	reader := must(os.Open(writer.Name()))
	watch = startWatch()
	for index := range j.Count {
		must(io.ReadFull(reader, chunk))
		check(chunk[0] == byte(index))
	}
	return report{"write": write, "read": watch.per(j.Count)}
}

// udp uses the AddrPort calls, which do not allocate.
func udp(j job) report {
	loopback := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	client, server := must(net.ListenUDP("udp4", loopback)), must(net.ListenUDP("udp4", loopback))
	address := server.LocalAddr().(*net.UDPAddr).AddrPort()
	watch := startWatch()
	go func() {
		datagram := make([]byte, j.Capacity)
		for range j.Count {
			length, sender, err := server.ReadFromUDPAddrPort(datagram)
			try(err)
			must(server.WriteToUDPAddrPort(datagram[:length], sender))
		}
	}()
	datagram, echo := make([]byte, j.Capacity), make([]byte, j.Capacity)
	for index := range j.Count {
		datagram[0] = byte(index)
		must(client.WriteToUDPAddrPort(datagram, address))
		length, _, err := client.ReadFromUDPAddrPort(echo)
		try(err)
		check(bytes.Equal(echo[:length], datagram))
	}
	return watch.report(j.Count)
}

func process(j job) report {
	watch := startWatch()
	start(j.Tasks, func(int) {
		for range j.share() {
			check(string(must(exec.Command("/bin/echo", "hello").Output())) == "hello\n")
		}
	}).Wait()
	return watch.report(j.Count)
}
