"""The places that a reply can come from: HTTP, a service, a table, an earlier run or a batch.

The source for a user's program is in `dispatch/proxy`, because it makes calls through the other sources.
"""
