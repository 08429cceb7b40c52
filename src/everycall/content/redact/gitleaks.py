"""Key shapes and vendors from gitleaks 8.30.1, written by scripts/refresh_secret_rules.py."""

# https://github.com/gitleaks/gitleaks
#
# MIT License
#
# Copyright (c) 2019 Zachary Rice
#
# Permission is hereby granted, free of charge, to any person obtaining a copy
# of this software and associated documentation files (the "Software"), to deal
# in the Software without restriction, including without limitation the rights
# to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
# copies of the Software, and to permit persons to whom the Software is
# furnished to do so, subject to the following conditions:
#
# The above copyright notice and this permission notice shall be included in all
# copies or substantial portions of the Software.
#
# THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
# IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
# FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
# AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
# LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
# OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
# SOFTWARE.

# By the signs that a key holds besides letters and digits: its prefix, and exactly (=) or at least (>) how
# many characters follow.
SHAPES = {
    "": """4b1d=38 A3T=17 ABIA=16 ACCA=16 AGE-SECRET-KEY-1>58 AKCp=69 AKIA=16 API->26 ASIA=16 CLOJARS_>60
        EAAC>100 EAAM>100 EZAK=54 EZTK=54 FLWSECK_TEST->12 LTAI=20 SK=32 api_org_>34 cmVmd=59 doo_v1_>64
        dop_v1_>64 dor_v1_>64 dp.pt.>43 gho_>36 ghp_>36 ghr_>36 ghs_>36 ghu_>36 glptt->40 hf_>34 ico->32
        lin_api_>40 npm_>36 ntn_>46 p8e->32 pnu_>36 pplx->48 pul->40 rdme_>70 rk_live_>10 rk_prod_>10
        rk_test_>10 rubygems_>48 sgp_>40 shpat_>32 shpca_>32 shppa_>32 shpss_>32 sk->48 sk_live_>10
        sk_prod_>10 sk_test_>10 sm_aat_>16 sm_pat_>16 sm_sat_>16 sntryu_>64""",
    "+-./=_": """authress_>56 ext_>56 sc_>56 scauth_>56""",
    "+-/=_": """ZXlK>46""",
    "+/=": """ABSK>109 fm1a_>100 fm1r_>100 fm2_>100 glc_>32 ops_eyJ>250""",
    "+/=_": """sntrys_eyJpYXQiO>80""",
    "-": """A3->36 FLWPUBK_TEST->34 FLWSECK_TEST->34 PMAK->59 dapi>32 s-s4t2>67 v1.0->171 xapp->7
        xkeysib->81 xoxa->8 xoxb->21 xoxb->27 xoxe->148 xoxe>171 xoxe>62 xoxo->7 xoxp>62 xoxr->8 xoxs->7""",
    "-.=_": """SG.>66 pscale_oauth_>32 pscale_pw_>32 pscale_tkn_>32""",
    "-._": """glpat->37 glrt-t>39 pat.>68 sat.>68""",
    "-=_": """ATATT3=186 duffel_>48 fio-u->64""",
    "-_": """AIza=35 EAAA>22 GR1348941=20 HRKU-AA>58 fo1_>43 glagent->50 glcbt->22 gldt->20 glffct->20
        glft->20 glimt->25 gloas->64 glpat->20 glrt->20 glsoat->20 hvb.>138 hvs.>90
        pypi-AgEIcHlwaS5vcmc>50 sha256~>43 sk-admin->124 sk-ant-admin01->95 sk-ant-api03->95
        sk-proj->124 sk-svcacct->124 sq0atp->22 tk-us->48""",
    ".": """dt0c01.>89 pat=79""",
    "_": """github_pat_>82 glsa_>41 sgp_>46 shippo_>45""",
}
VENDORS = """1password adafruit adobe airtable algolia alibaba anthropic artifactory asana atlassian authress
    aws azure beamer bitbucket bittrex cisco clickhouse clojars cloudflare codecov cohere coinbase
    confluent contentful databricks datadog digitalocean discord doppler droneci dropbox duffel
    dynatrace easypost etsy facebook fastly finicity finnhub flickr flutterwave flyio frameio
    freemius freshbooks gcp github gitlab gitter gocardless grafana hashicorp heroku hubspot
    huggingface infracost intercom intra42 jfrog jwt kraken kucoin launchdarkly linkedin looker
    mailchimp mailgun mapbox mattermost maxmind messagebird microsoft netlify notion npm nuget
    nytimes octopus okta openai openshift perplexity plaid planetscale postman prefect privateai
    pulumi pypi rapidapi rubygems scalingo sendbird sendgrid sendinblue sentry settlemint shippo
    shopify sidekiq slack snyk sonar sourcegraph squarespace stripe sumologic telegram travisci
    twilio twitch twitter typeform vault yandex zendesk"""
