from ._bridge import recoverable
from ._operations import AllReduce, Broadcast, Rank, Resize, Size
