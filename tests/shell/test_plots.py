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
