module greenroom-benches

go 1.25
