"""The search with no k. Start with `search.py`, which calls the others in this order.

points.py       A sample of distinct rows, as points.
local_scale.py  Their numbers, rescaled by their spreads among neighbours.
neighbours.py   The graph that joins each point to its nearest neighbours.
categories.py   A second graph, if rows that only share their categories would pass for clusters.
communities.py  The graph's communities, divided into small pieces.
outliers.py     The points that belong to no cluster.
joining.py      The tree that joins the pieces.
level.py        The level at which that tree is cut.
one_cluster.py  The test of whether there are any clusters.
consensus.py    The clusters on which several such trees agree.
segments.py     Compact segments in their place, where those fit the graph.
components.py   Small Gaussians that cover the clusters, and label all the rows.
given.py        In a warm start, the given components and their tree, in place of new ones.
rare_groups.py  Tight groups that the sample lacked.
finer.py        More components for an embedding, from the points that the graph does not hold.
"""
