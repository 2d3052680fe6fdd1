"""The names of the OpInfos whose samples the ops of each family are checked on."""

FAMILIES = {
    "arithmetic": """
        add sub rsub mul div true_divide floor_divide remainder fmod pow neg positive abs reciprocal square
        nn.functional.relu __radd__ __rsub__ __rmul__ __rdiv__ __rmod__ __rpow__
    """,
    "comparisons": """
        eq ne lt le gt ge isnan isinf isposinf isneginf isfinite signbit isclose allclose equal
        maximum minimum fmax fmin clamp clamp_min clamp_max nan_to_num where
    """,
    "bitwise": """
        logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
        bitwise_left_shift bitwise_right_shift __rand__ __ror__ __rxor__ gcd lcm
    """,
    "elementary": """
        exp exp2 expm1 log log2 log10 log1p sqrt rsqrt hypot logaddexp logaddexp2 xlogy sigmoid logit erf erfc sinc
        sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh deg2rad rad2deg
        ceil floor trunc round frac sign sgn copysign heaviside lerp addcmul addcdiv
    """,
    "reductions": """
        sum nansum sum_to_size mean nanmean prod var std var_mean std_mean linalg.vector_norm logsumexp
        any all count_nonzero cumsum cumprod trace dist
    """,
    "ordering": """
        amax amin aminmax max min argmax argmin sort argsort msort topk kthvalue median
        bucketize searchsorted isin bincount
    """,
    "views": """
        as_strided view permute transpose t expand squeeze unsqueeze select slice unbind split split_with_sizes
        diagonal unfold reshape reshape_as view_as flatten unflatten ravel narrow chunk unsafe_split tensor_split
        movedim T mT mH expand_as broadcast_to broadcast_tensors meshgrid atleast_1d atleast_2d atleast_3d
        view_as_complex complex real conj_physical resolve_conj resolve_neg
    """,
    "twins of views": """
        alias_copy as_strided_copy diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy
        squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
        select_scatter slice_scatter diagonal_scatter as_strided_scatter
    """,
    "rearranging": "hsplit vsplit dsplit kron rot90 nn.functional.pixel_shuffle nn.functional.pixel_unshuffle",
    "joining": """
        cat stack hstack vstack dstack repeat tile repeat_interleave flip fliplr flipud roll constant_pad_nd diff
        triu tril diag diag_embed
    """,
    "indexing": """
        __getitem__ index_put masked_fill masked_scatter masked_select nonzero argwhere take take_along_dim gather
        scatter scatter_add scatter_reduce index_select index_add index_copy index_fill nn.functional.one_hot
    """,
    "memory": "clone to fill zero_ resize_ resize_as_ item empty empty_strided empty_like new_empty",
    "creation": """
        zeros ones full scalar_tensor zeros_like ones_like full_like new_zeros new_ones new_full arange eye
        linspace logspace randn rand_like randn_like randint randint_like uniform normal exponential multinomial
    """,
}

OP_INFOS = [name for names in FAMILIES.values() for name in names.split()]
