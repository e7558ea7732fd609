// An all-reduce through Gloo, between two ranks: gloo RANK DEVICE DIRECTORY
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int count, char **arguments) {
    if (count != 4)
        return 2;
    const int rank = std::stoi(arguments[1]);
    auto device = gloo::transport::ibverbs::CreateDevice({arguments[2], 1, 1});
    gloo::rendezvous::FileStore store(arguments[3]);
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
    context->connectFullMesh(store, device);
    std::vector<int> values(4096, rank + 1);
    gloo::AllreduceRing<int> ring(context, {values.data()}, static_cast<int>(values.size()));
    ring.run();
    std::printf("sum %d\n", values.back());
    std::fflush(stdout);
    // Gloo does not wait for its last send, and its destructor aborts if that is still pending.
    store.set("done" + std::to_string(rank), {1});
    store.wait({"done0", "done1"});
    std::_Exit(0);
}
