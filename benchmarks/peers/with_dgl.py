"""DGL's side of the benchmarks. GraphBolt needs DGL 2."""

import warnings

import dgl
import torch
from common import FANOUTS, HEADS, HIDDEN, load, random_centres, training_rate
from timing import per_second, seconds_of, serve

warnings.simplefilter("ignore")


def load_graph(folder):
    indptr, neighbors = load(folder, "indptr"), load(folder, "neighbors")
    edge_ids = torch.empty(0, dtype=torch.int64)
    return dgl.graph(("csc", (indptr, neighbors, edge_ids)), num_nodes=len(indptr) - 1).formats("csc")


def draw(graph, nodes, fanout):
    return dgl.sampling.sample_neighbors(graph, nodes, fanout, copy_ndata=False, copy_edata=False).edges()[0]


def sampling(folder, batch_size, fanout):
    """Two bare neighbour calls: no relabelling and no merging of repeats, so less than a subgraph's work."""
    if dgl.__version__.startswith("1."):
        name, graph = "DGL bare calls", load_graph(folder)
        num_nodes, hop = graph.num_nodes(), lambda nodes: draw(graph, nodes, fanout)
    else:
        from dgl import graphbolt

        name, fanouts = "GraphBolt bare calls", torch.tensor([fanout])
        graph = graphbolt.fused_csc_sampling_graph(load(folder, "indptr"), load(folder, "neighbors"))
        num_nodes, hop = graph.total_num_nodes, lambda nodes: graph.sample_neighbors(nodes, fanouts).sampled_csc.indices

    def step():
        first = hop(random_centres(num_nodes, batch_size))
        return batch_size + len(first) + len(hop(first))

    return {name: {"rate": per_second(step, batch_size), "nodes": round(step() / batch_size, 1)}}


def training(folder, batch_size, encoders, device):
    graph, features = load_graph(folder), load(folder, "features")
    degrees = graph.in_degrees()
    layer_of = {
        "gcn": lambda width: dgl.nn.GraphConv(width, HIDDEN, allow_zero_in_degree=True),
        "sage": lambda width: dgl.nn.SAGEConv(width, HIDDEN, "mean"),
        "gat": lambda width: dgl.nn.GATConv(width, HIDDEN // HEADS, HEADS, allow_zero_in_degree=True),
    }

    def measure(encoder):
        def sample():
            """DGL has no disjoint sampler. Trees from bare calls are its quickest way to one."""
            nodes, subgraphs = [random_centres(len(features), batch_size)], [torch.arange(batch_size)]
            parents, first = [], 0
            for fanout in FANOUTS:
                parent = torch.repeat_interleave(degrees[nodes[-1]].clamp(max=fanout))
                parents.append(parent + first)
                first += len(nodes[-1])
                nodes.append(draw(graph, nodes[-1], fanout))
                subgraphs.append(subgraphs[-1][parent])
            nodes, parents = torch.cat(nodes), torch.cat(parents)
            children, loops = torch.arange(batch_size, len(nodes)), torch.arange(0 if encoder == "sage" else len(nodes))
            ends = torch.cat([parents, children, loops]), torch.cat([children, parents, loops])
            trees = dgl.graph(ends, num_nodes=len(nodes))
            return features[nodes], torch.cat(subgraphs), lambda layer, x: layer(trees, x).flatten(1)

        layers = torch.nn.ModuleList(layer_of[encoder](width) for width in (features.shape[1], HIDDEN))
        return training_rate(layers, sample, batch_size, device)

    return {encoder: measure(encoder) for encoder in encoders}


@torch.no_grad()
def export(folder, hidden, out):
    """Layer-wise inference as in DGL's examples, with batches as large as help, then the same Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    graph, features = load_graph(folder), load(folder, "features")
    layers = [
        dgl.nn.GraphConv(width, hidden, "none", allow_zero_in_degree=True) for width in (features.shape[1], hidden)
    ]
    result = []

    def infer():
        x, scale = features, (graph.in_degrees() + 1).rsqrt()[:, None]
        for layer in layers:
            x, output = x * scale, torch.empty(len(x), hidden)
            for nodes in torch.arange(len(x)).split(65_536):
                block = dgl.to_block(dgl.in_subgraph(graph, nodes, store_ids=False), nodes)
                # Adding the node's own row stands for the self-loop.
                block.srcdata["x"] = x[block.srcdata[dgl.NID]]
                block.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "sum"))
                output[nodes] = torch.addmm(layer.bias, (block.dstdata["sum"] + x[nodes]) * scale[nodes], layer.weight)
            x = output.relu_() if layer is layers[0] else output
        result.append(x.numpy())

    def write():
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(result[0].ravel()), hidden)
        table = pa.table({"id": torch.arange(len(vectors)).numpy(), "embedding": vectors})
        pq.write_table(
            table, out, use_dictionary=False, compression="none", write_statistics=["id"], row_group_size=65_536
        )

    return {"compute_seconds": seconds_of(infer), "write_seconds": seconds_of(write)}


serve(sampling=sampling, training=training, export=export)
