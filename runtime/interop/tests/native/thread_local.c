// The loader must write INITIAL into the static thread-locals of every thread, present or future.
static __thread int value __attribute__((tls_model("initial-exec"))) = INITIAL;

int replace(int next) {
    int previous = value;
    value = next;
    return previous;
}
