"""The classes that `convert` gives to modules. Each is PyTorch's, with another `forward`."""

from torch import nn

from . import _forward


class Conv1d(_forward.Convolution, nn.Conv1d):
    rank = 1


class Conv2d(_forward.Convolution, nn.Conv2d):
    rank = 2


class Conv3d(_forward.Convolution, nn.Conv3d):
    rank = 3


class ConvTranspose1d(_forward.TransposedConvolution, nn.ConvTranspose1d):
    rank = 1


class ConvTranspose2d(_forward.TransposedConvolution, nn.ConvTranspose2d):
    rank = 2


class ConvTranspose3d(_forward.TransposedConvolution, nn.ConvTranspose3d):
    rank = 3


class MaxPool1d(_forward.MaxPooling, nn.MaxPool1d):
    rank = 1


class MaxPool2d(_forward.MaxPooling, nn.MaxPool2d):
    rank = 2


class MaxPool3d(_forward.MaxPooling, nn.MaxPool3d):
    rank = 3
    autocast_may_widen = True


class AvgPool1d(_forward.AveragePooling, nn.AvgPool1d):
    rank = 1


class AvgPool2d(_forward.AveragePooling, nn.AvgPool2d):
    rank = 2


class AvgPool3d(_forward.AveragePooling, nn.AvgPool3d):
    rank = 3
    autocast_may_widen = True


class AdaptiveMaxPool1d(_forward.AdaptiveMaxPooling, nn.AdaptiveMaxPool1d):
    rank = 1


class AdaptiveMaxPool2d(_forward.AdaptiveMaxPooling, nn.AdaptiveMaxPool2d):
    rank = 2


class AdaptiveMaxPool3d(_forward.AdaptiveMaxPooling, nn.AdaptiveMaxPool3d):
    rank = 3
    autocast_may_widen = True


class AdaptiveAvgPool1d(_forward.AdaptiveAveragePooling, nn.AdaptiveAvgPool1d):
    rank = 1


class AdaptiveAvgPool2d(_forward.AdaptiveAveragePooling, nn.AdaptiveAvgPool2d):
    rank = 2


class AdaptiveAvgPool3d(_forward.AdaptiveAveragePooling, nn.AdaptiveAvgPool3d):
    rank = 3
    autocast_may_widen = True


class LPPool1d(_forward.LpPooling, nn.LPPool1d):
    rank = 1


class LPPool2d(_forward.LpPooling, nn.LPPool2d):
    rank = 2


class MaxUnpool1d(_forward.Unpooling, nn.MaxUnpool1d):
    rank = 1


class MaxUnpool2d(_forward.Unpooling, nn.MaxUnpool2d):
    rank = 2


class MaxUnpool3d(_forward.Unpooling, nn.MaxUnpool3d):
    rank = 3


class Unfold(_forward.Patches, nn.Unfold):
    op = "unfold"
    batched_rank = 4


class Fold(_forward.Patches, nn.Fold):
    op = "fold"
    batched_rank = 3
