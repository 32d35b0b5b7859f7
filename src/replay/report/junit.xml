<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="segue replay" tests="{{ summary.replayed + unfinished.min(1) }}" failures="{{ summary.mismatches + summary.inconclusive }}" errors="{{ summary.failures + unfinished.min(1) }}" time="{{ summary.seconds|fmt("{:.3}") }}">
{%- for case in cases %}
  <testcase classname="replay" name="{{ case.name }}" time="{{ case.seconds|fmt("{:.3}") }}">
    {%- if case.verdict.is_mismatch() || case.verdict == Verdict::Inconclusive -%}
    <failure type="{{ case.verdict.name() }}" message="{{ case.detail }}">{{ case.sql }}</failure>
    {%- else if case.verdict.is_failure() -%}
    <error type="{{ case.verdict.name() }}" message="{{ case.detail }}">{{ case.sql }}</error>
    {%- else if case.verdict > Verdict::Match -%}
    <skipped message="{{ case.verdict.name() }}: {{ case.detail }}"/>
    {%- endif -%}
  </testcase>
{%- endfor %}
{%- if unfinished > 0 %}
  <testcase classname="replay" name="the whole run"><error type="interrupted" message="queries that did not end: {{ unfinished }}"/></testcase>
{%- endif %}
</testsuite>
