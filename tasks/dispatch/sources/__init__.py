"""The places that a reply can come from: HTTP, an application, an earlier run or a batch."""
