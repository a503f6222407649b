from typing import final

@final
class TwoValuedColumns: ...
