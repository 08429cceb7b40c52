def test_smoke(team):
    team.record("""
        import everycall
        @everycall.entrypoint
        def job(n): return n*2
        for n in range(3): job(n)
    """)
    assert team.local.last.stderr == ""
    print(team.deployment.server.log.read_text())
    assert team.sql("SELECT input['n'], output FROM runs WHERE kind = 'entrypoint' ORDER BY started_at") == [(0,0),(1,2),(2,4)]
    assert team.sql("SELECT count(*), sum(total_calls) FROM runs") == team.local.sql("SELECT count(*), sum(total_calls) FROM runs")
