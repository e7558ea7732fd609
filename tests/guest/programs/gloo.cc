// An all-reduce through Gloo, between two ranks: gloo RANK DEVICE DIRECTORY
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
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
    gloo::AllreduceRing<int>(context, {values.data()}, static_cast<int>(values.size())).run();
    std::printf("sum %d\n", values.back());
}
