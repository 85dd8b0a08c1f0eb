"""Chooses the steps for a convolution's three passes."""

from collections.abc import Mapping
from dataclasses import dataclass

from cnn_mr.backends.native.channels_last import calls
from cnn_mr.backends.native.channels_last.agenda import Centre, Earlier, Entry, Later
from cnn_mr.backends.native.channels_last.arithmetic import Arithmetic
from cnn_mr.backends.native.channels_last.calls import NOTHING, Filters, Form
from cnn_mr.backends.native.channels_last.layout import Type, has_pixels, workspace
from cnn_mr.backends.native.channels_last.tiling import POINTWISE, Job, tiled
from cnn_mr.backends.native.lanes import LANES
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector


def has_steps(x: Shape, y: Shape, window: Window, groups: int) -> bool:
    if not (has_pixels(x) and has_pixels(y)):
        return False
    is_usual = window[:4] in [(size, size, stride, stride) for size in (3, 5, 7) for stride in (1, 2)]
    return groups == 1 or (is_usual and window.reach == window[:2] and groups == x.channels == y.channels)


@dataclass(frozen=True)
class Convolution:
    """One that `has_steps`. Weights that have `scales` are multiplied by those as they are packed."""

    batch: int
    x: Shape
    y: Shape
    window: Window
    is_depthwise: bool
    threads: int
    arithmetic: Arithmetic
    scales: Mapping[Slice, Vector]

    def forward(self, x: Tensor, w: Slice, b: Slice | Vector, y: Tensor, zero: Slice | None = None) -> list[Entry]:
        """Only whole numbers have a `zero`."""
        packed = self._packed(w, y, self._filters)
        step = self._convolve(x, packed, b, y, self.window, zero)
        return [Centre(tiled(self._job(), self.threads), step), Earlier(packed)]

    def backward(self, x: Tensor, dy: Tensor, dw: Slice, w: Slice | None, dx: Tensor | None) -> list[Entry]:
        """Without `w` and `dx`, the weights' gradient alone."""
        filters, window = self._filters, self.window
        together = tiled(self._job(backward=True, sums=True), self.threads)
        apart = tiled(self._job(sums=True), self.threads)
        slots = (together if self.is_depthwise else apart).groups
        sums = workspace(f"slots of {dw}", self.batch, slots * filters.floats)
        unpack = Later(calls.UnpackGradient(sums, dw, filters, slots))
        if self.is_depthwise:
            packed = self._packed(w, dx, filters) if w and dx else None
            step = calls.DepthwiseBackward(x, dy, packed.packed if packed else None, dx, sums, filters, window)
            return [Centre(together, step), unpack, *([Earlier(packed)] if packed else [])]
        gradient = calls.WinogradGradient(x, dy, sums, filters, window)
        if filters.form is Form.PATCHES:
            gradient = calls.ConvolveGradient(**vars(gradient), arithmetic=self.arithmetic)
        if not (w and dx):
            return [Centre(apart, gradient), unpack]
        of_input, packing = self.input_gradient(dy, w, dx)
        is_pointwise = window == POINTWISE and self.x[1:] == self.y[1:]
        if is_pointwise and together.cost(self.threads) <= apart.cost(self.threads) + of_input.tiling.cost(
            self.threads
        ):
            return [Centre(together, of_input.step, gradient), packing, unpack]
        return [Centre(apart, gradient), unpack, of_input, packing]

    def input_gradient(self, dy: Tensor, w: Slice, dx: Tensor) -> tuple[Centre, Earlier]:
        """With a stride of 1, that is a convolution with the flipped filters."""
        window, filters = self.window, self._filters._replace(flipped=True)
        step: calls.Step
        if window[2:4] == (1, 1):
            packed, (rows, columns) = self._packed(w, dx, filters), window.reach
            flipped = window._replace(top=rows - 1 - window.top, left=columns - 1 - window.left)
            step = self._convolve(dy, packed, NOTHING, dx, flipped)
        else:
            packed = self._packed(w, dx, filters._replace(form=Form.SCATTER))
            step = calls.Scatter(dy, packed.packed, dx, packed.filters, window, self.arithmetic)
        return Centre(tiled(self._job(backward=True), self.threads), step), Earlier(packed)

    @property
    def _filters(self) -> Filters:
        x, y, window = self.x, self.y, self.window
        if self.is_depthwise:
            return Filters(y.channels, 1, window.height * window.width)
        # With fewer channels the transforms cost more than they save.
        suits = window[:4] == (3, 3, 1, 1) and window.reach == (3, 3) and min(x.channels, y.channels) >= LANES
        # With more padding, a tile would take in rows that its item does not otherwise reach.
        suits &= max(window.top, y.height + 2 - window.top - x.height) <= 2 and min(y[1:]) >= 3
        # On bfloat16 maps it runs in float32, so not with AMX. It does not fit bytes. Pairs must fill whole registers.
        in_pairs = self.arithmetic is Arithmetic.PAIRS and x.channels % 32 == 0
        suits &= in_pairs or self.arithmetic in (Arithmetic.FLOAT32, Arithmetic.EMULATED, Arithmetic.DOT)
        return Filters(y.channels, x.channels, window.height * window.width, Form.WINOGRAD if suits else Form.PATCHES)

    def _convolve(
        self, x: Tensor, by: calls.PackFilters, b: Slice | Vector, y: Tensor, window: Window, zero: Slice | None = None
    ) -> calls.Step:
        fields = x, by.packed, b, y, by.filters, window
        if self.is_depthwise:
            return calls.DepthwiseForward(*fields)
        if by.filters.form is Form.WINOGRAD:
            return calls.WholeWinograd(*fields, zero) if zero else calls.Winograd(*fields)
        return calls.Convolve(*fields, self.arithmetic, zero or NOTHING)

    def _packed(self, w: Slice, output: Tensor, filters: Filters) -> calls.PackFilters:
        if not self.is_depthwise:
            filters = filters._replace(type=Type.of(self.arithmetic.dtype))
        packed = workspace(f"filters for {output.name}", self.batch, filters.floats)
        return calls.PackFilters(w, self.scales.get(w, NOTHING), packed, filters)

    def _job(self, backward: bool = False, sums: bool = False) -> Job:
        near, far = (self.x, self.y) if backward else (self.y, self.x)
        tile, mixes = 16 if self._filters.form is Form.WINOGRAD else 1, not self.is_depthwise
        splits_far = mixes and sums and not backward
        return Job(
            self.batch, near, far, self.window, backward, self._filters.floats, tile, sums, mixes, False, splits_far
        )
