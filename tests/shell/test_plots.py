import io

import numpy as np

import jaxbandit as jb


def test_each_panel_draws_each_agent_in_one_colour_under_its_own_label():
    regret = np.random.default_rng(0).random((2, 2, 3, 4)).cumsum(axis=-1)
    agents, zeros = ["_hidden", r"$\broken{$"], np.zeros((2, 2))
    results = jb.Results(["a", r"$\b{$"], agents, np.arange(1, 5), regret, zeros, zeros, zeros)
    figure = jb.plots.regret(results)
    figure.savefig(io.BytesIO())
    assert [text.get_text() for text in figure.legends[0].get_texts()] == agents
    assert [axes.get_title() for axes in figure.axes] == results.envs
    drawn = [[line.get_ydata()[1:] for line in axes.lines] for axes in figure.axes]
    np.testing.assert_allclose(drawn, regret.mean(axis=2))
    first, second = ([line.get_color() for line in axes.lines] for axes in figure.axes)
    assert first == second != second[::-1]


def lines_of(agents, **how):
    regret, zeros = np.ones((1, len(agents), 2, 3)), np.zeros((1, len(agents)))
    results = jb.Results(["a"], agents, np.arange(1, 4), regret, zeros, zeros, zeros)
    lines = jb.plots.regret(results, **how).axes[0].lines
    return {a: (b.get_color(), b.get_linestyle()) for a, b in zip(agents, lines, strict=True)}


def test_an_algorithm_keeps_its_colour_and_no_two_lines_look_alike():
    few = lines_of(["greedy", "otf-lin-ucb:m=9"], dashes={"greedy": ":"})
    grid = [f"otf-lin-ts:sigma={sigma}" for sigma in range(8)]
    many = lines_of(["mine", "otf-lin-ucb", "otf-lin-ucb:m=9", *grid, "greedy", "greedy (2)"])
    assert few["greedy"] == (many["greedy"][0], ":")
    assert few["otf-lin-ucb:m=9"][0] == many["otf-lin-ucb:m=9"][0] == many["otf-lin-ucb"][0]
    assert len(set(many.values())) == len(many)
